"""EGG's conventions, as they are at its commit 54eb11c. EGG itself is no dependency."""

from types import SimpleNamespace

import pytest
import torch

import refgame as rg
from refgame import samplers
from refgame.adapters import EggLoader

PIXELS = rg.Pixels(8)
POOL = rg.Game(sender="photo", distractors="batch")
SEES_ALL = samplers.SenderSeesAll(rg.Game(3, sender="photo"))


def loader_of(catalog, game, batch_size=5, **options):
    return rg.GameLoader(catalog, game, batch_size, pixels=PIXELS, device="cpu", **options)


def senders(data):
    return torch.cat([info["sender_index"] for *_, info in data]).tolist()


def train(data, validation, callbacks, start_epoch, epochs, validation_freq=1):
    """Makes the calls of EGG's `Trainer.train`, and gives the senders of each pass."""

    def tell(hook, *arguments, **more):
        for callback in callbacks:
            getattr(callback, hook)(*arguments, **more)

    played = {}
    tell("on_train_begin", SimpleNamespace(start_epoch=start_epoch))
    for epoch in range(start_epoch + 1, epochs + 1):
        tell("on_epoch_begin", epoch)
        played["train", epoch] = senders(data)
        tell("on_batch_end", None, 0.0, 0)
        tell("on_epoch_end", 0.0, None, epoch)
        if epoch % validation_freq == 0:
            tell("on_validation_begin", epoch)
            played["validation", epoch] = senders(validation)
            tell("on_batch_end", None, 0.0, 0, is_training=False)
            tell("on_validation_end", 0.0, None, epoch)
    tell("on_early_stopping", 0.0, None, epochs, None, None)
    tell("on_train_end")
    played["afterwards", epochs] = senders(validation)
    return played


@pytest.mark.parametrize("repeat", [False, True])
@pytest.mark.parametrize("start_epoch", [1, 3, 4])
def test_a_resumed_run_plays_the_games_of_an_unbroken_one(catalog, start_epoch, repeat):
    def run(start_epoch):
        data = EggLoader(loader_of(catalog, rg.Game(), 7))
        validation = EggLoader(loader_of(catalog, rg.Game(), 7, seed=1), repeat=repeat)
        return train(data, validation, [data, validation], start_epoch, 4, validation_freq=2)

    unbroken, resumed = run(0), run(start_epoch)
    assert resumed.items() <= unbroken.items()
    assert (unbroken["validation", 2] == unbroken["validation", 4]) == repeat
    alone = loader_of(catalog, rg.Game(), 7)
    assert [unbroken["train", epoch] for epoch in (1, 2, 3, 4)] == [
        senders(alone) for _ in range(4)
    ]


def test_a_loader_that_is_no_callback_is_refused_unless_it_repeats(catalog):
    with pytest.raises(rg.OptionError, match="Add it to the Trainer's callbacks"):
        iter(EggLoader(loader_of(catalog, rg.Game())))
    repeating = EggLoader(loader_of(catalog, rg.Game()), repeat=True)
    assert senders(repeating) == senders(repeating)


def test_the_epoch_setter_of_distributed_games_agrees_with_the_callback(catalog):
    data = EggLoader(loader_of(catalog, rg.Game()))
    data.on_epoch_begin(3)
    expected = senders(data)
    data.sampler.set_epoch(3)
    assert senders(data) == expected


def test_signal_game_gets_positions_first_and_the_senders_target_at_0(catalog):
    for sender, target, candidates, _ in EggLoader(
        loader_of(catalog, SEES_ALL), "signal_game", repeat=True
    ):
        assert sender.shape == candidates.shape == (3, 5, 3, 8, 8)
        assert torch.equal(sender[0], candidates[target, range(5)])


@pytest.mark.parametrize("shuffle", [False, True])
def test_emcom_as_ssl_gets_a_pool_whose_diagonal_is_right(catalog, shuffle):
    loader = loader_of(catalog, rg.Game(sender="photo", distractors="batch", shuffle=shuffle))
    for step, ((x_i, x_j), labels) in enumerate(EggLoader(loader, "emcom_as_ssl", repeat=True)):
        assert torch.equal(x_i, x_j)
        assert torch.equal(labels, loader.batch(step, epoch=0).info["sender_class"])


def test_a_pools_info_follows_its_images(catalog):
    catalog = catalog.with_columns(number=torch.arange(len(catalog)))
    loader = loader_of(catalog, rg.Game(distractors="batch", match="class"), 10, columns=["number"])
    for _, target, pool, info in EggLoader(loader, repeat=True):
        assert target.tolist() == list(range(10))
        assert torch.equal(pool, catalog.load(PIXELS, info["candidate_index"], device="cpu"))
        assert torch.equal(info["candidate_number"], info["candidate_index"])
        assert torch.equal(info["candidate_class"], info["sender_class"])
        assert torch.equal(info["correct"], info["sender_class"][:, None] == info["sender_class"])


@pytest.mark.parametrize(("game", "form"), [(POOL, "standard"), (SEES_ALL, "signal_game")])
def test_a_short_batch_that_eggs_logs_cannot_join_is_left_out(catalog, game, form):
    with pytest.warns(rg.RefgameWarning, match="the last 2 of an epoch"):
        data = EggLoader(loader_of(catalog, game, 7), form, repeat=True)
    batches = list(data)
    assert len(batches) == len(data) == 4
    for logged in zip(*([*batch[:3], *batch[3].values()] for batch in batches), strict=True):
        torch.cat(logged)
    assert len(EggLoader(loader_of(catalog, game, 7, drop_last=True), form)) == 4
    with pytest.raises(rg.OptionError, match="Lower batch_size"):
        EggLoader(loader_of(catalog, game, 31), form)


def test_ranks_play_no_padded_game(catalog):
    with pytest.warns(rg.RefgameWarning, match="the last 2 of an epoch"):
        ranks = [
            EggLoader(loader_of(catalog, rg.Game(), 7, rank=rank, world_size=4), repeat=True)
            for rank in range(4)
        ]
    played = [sender for data in ranks for sender in senders(data)]
    assert len(played) == len(set(played)) == 28


def test_texts_stay_out_of_eggs_logs(catalog):
    loader = loader_of(catalog.with_columns(name=list(catalog.keys)), rg.Game(), columns=["name"])
    with pytest.warns(rg.RefgameWarning, match="'sender_name', 'candidate_name'"):
        *_, info = next(iter(EggLoader(loader, repeat=True)))
    assert all(map(torch.is_tensor, info.values()))


def test_a_pool_that_draws_an_instance_twice_is_not_passed_over(catalog):
    with pytest.warns(rg.RefgameWarning, match="an instance twice"):
        EggLoader(loader_of(catalog, POOL, 40, games=40), "emcom_as_ssl")


def test_several_sketches_of_a_photo_do_not_fit_emcom_as_ssl():
    views = ["photo", "sketch", "sketch"] * 10
    catalog = rg.Catalog.from_arrays(torch.eye(30), instances=torch.arange(30) // 3, views=views)
    with pytest.raises(rg.OptionError, match="several right images"):
        EggLoader(rg.GameLoader(catalog, rg.Game(distractors="batch"), 2), "emcom_as_ssl")


def test_pools_of_distinct_classes_fit_emcom_as_ssl(catalog):
    loader = loader_of(catalog, samplers.Pools(rg.Game(5, match="class")))
    for _, classes in EggLoader(loader, "emcom_as_ssl", repeat=True):
        assert len(classes.unique()) == 5


@pytest.mark.parametrize(
    ("game", "form", "message"),
    [
        (rg.Game(), "signal_game", "SenderSeesAll"),
        (POOL, "signal_game", "SenderSeesAll"),
        (samplers.SeveralTargets(rg.Game(4), 2), "signal_game", "SenderSeesAll"),
        (rg.Game(5), "emcom_as_ssl", "share one pool"),
        (rg.Game(distractors="batch", match="class"), "emcom_as_ssl", "several right images"),
        (rg.Game(), "ssl", "form must be"),
    ],
)
def test_games_that_do_not_fit_the_form_are_refused(catalog, game, form, message):
    with pytest.raises(rg.OptionError, match=message):
        EggLoader(loader_of(catalog, game), form)
