import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import refgame as rg
from refgame._loader.schedule import Schedule
from support.helpers import assert_opencv_pixels, assert_same_batches, write_paired

SMALL = rg.Pixels.opencv(16)


def make(catalog, batch_size=8, game=None, **options):
    return rg.GameLoader(catalog, game or rg.Game(3), batch_size, **{"pixels": SMALL, **options})


def test_a_batch_has_the_documented_fields(catalog, device):
    loader = make(catalog, device=device, sender_pixels=rg.Pixels((10, 12), color="gray"))
    sender, target, candidates, info = next(iter(loader))
    assert (sender.shape, candidates.shape) == ((8, 1, 10, 12), (8, 3, 3, 16, 16))
    assert {name: (tuple(value.shape), value.dtype) for name, value in info.items()} == {
        "sender_index": ((8,), torch.int64),
        "candidate_index": ((8, 3), torch.int64),
        "sender_class": ((8,), torch.int64),
        "candidate_class": ((8, 3), torch.int64),
        "valid": ((8,), torch.bool),
    }
    assert {t.device for t in (sender, target, candidates, *info.values())} == {loader.device}
    for game in range(8):
        sketch = catalog.keys[info["sender_index"][game]]
        photo = catalog.keys[info["candidate_index"][game, target[game]]]
        assert photo == sketch.replace("_ske", "_img")
        assert sketch.startswith(catalog.classes[info["sender_class"][game]])


def test_a_shared_pool_holds_the_batchs_targets(catalog, paired_root):
    batches = list(make(catalog, game=rg.Game(distractors="batch")))
    assert [batch.candidates.shape for batch in batches[-2:]] == [(8, 3, 16, 16), (6, 3, 16, 16)]
    for batch in batches:
        assert_opencv_pixels(batch, paired_root, catalog)
        assert torch.equal(
            batch.info["candidate_index"][batch.target] + 1, batch.info["sender_index"]
        )
        assert torch.equal(batch.info["correct"].int().argmax(dim=1), batch.target)


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [8, 8, 8, 6]), (True, [8, 8, 8])])
def test_an_epoch_has_len_batches(catalog, drop_last, sizes):
    loader = make(catalog, drop_last=drop_last)
    assert [len(batch.target) for batch in loader] == sizes
    assert (len(loader), loader.epoch) == (len(sizes), 1)


def test_passes_equal_the_pure_batches_of_their_epochs(catalog):
    loader = make(catalog, 3, games=1000)
    for epoch in range(2):
        assert_same_batches(loader, [loader.batch(s, epoch=epoch) for s in range(len(loader))])


def test_only_an_epochs_last_batch_advances_it(catalog):
    loader = make(catalog)
    assert_same_batches([next(iter(loader))], [loader.batch(0, epoch=0)])
    loader.set_epoch(0)
    batches = iter(loader)
    assert [(next(batches), loader.epoch)[1] for _ in range(4)] == [0, 0, 0, 1]
    loader.set_epoch(7)
    assert_same_batches([next(iter(loader))], [loader.batch(0, epoch=7)])


def test_games_do_not_depend_on_batch_size_or_threads(paired_root):
    runs = []
    for batch_size, threads in [(1, 1), (7, 3), (64, 2)]:
        loader = make(rg.Catalog.open(paired_root, threads=threads), batch_size)
        runs.append(torch.cat([batch.candidates for batch in loader]))
    assert all(torch.equal(run, runs[0]) for run in runs)


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 7), st.data())
def test_ranks_share_out_every_game_once(games, batch_size, world_size, data):
    start = data.draw(st.integers(0, games - 1))
    played, shapes = [], set()
    for rank in range(world_size):
        schedule = Schedule(games, batch_size, False, rank, world_size, start)
        steps = [schedule.steps(step, 1) for step in range(len(schedule))]
        shapes.add(tuple(numbers.shape for numbers, _ in steps))
        numbers, valid = (np.concatenate(column, axis=1) for column in zip(*steps, strict=True))
        assert (~valid).sum() <= 1
        assert ((numbers >= 0) & (numbers < games)).all()
        played += numbers[valid].tolist()
    assert sorted(played) == list(range(start, games))
    assert len(shapes) == 1


def test_the_rank_is_found_after_construction(catalog, monkeypatch):
    loader = make(catalog)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(loader) == 2
    assert_same_batches(loader, make(catalog, rank=1, world_size=2))


def test_loaders_share_the_catalogs_rows(catalog):
    list(make(catalog))
    second = make(catalog, game=rg.Game(5), pixels=rg.Pixels.opencv(16, color="rgb", max_value=1))
    list(second)
    assert second.stats.decoded == len(catalog)


def test_the_first_batch_does_not_decode_the_whole_data_set(tmp_path):
    catalog = rg.Catalog.open(write_paired(tmp_path, classes=10, per_class=80))
    loader = make(catalog)
    next(iter(loader))
    assert 0 < loader.stats.decoded < len(catalog) / 2


@pytest.mark.filterwarnings("ignore:rows do not fit")
@pytest.mark.parametrize("memory", [0, "5kB", "30kB"])
def test_batches_are_the_same_at_every_budget(catalog, paired_root, memory, device):
    loader = make(
        rg.Catalog.open(paired_root, memory=memory, cache_dir=None), games=200, device=device
    )
    assert_same_batches(loader, make(catalog, games=200))
    budget = int(str(memory).replace("kB", "000"))
    assert loader.stats.kept_bytes == budget - budget % (3 * 16 * 16)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.write_bytes(b""), "the file is empty"),
        (lambda path: path.write_bytes(b"<html>"), "it is none of JPEG"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "the JPEG file is truncated"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_a_bad_image_fails_only_the_batch_that_needs_it(paired_root, tmp_path, spoil, reason):
    root = shutil.copytree(paired_root, tmp_path / "data")
    catalog = rg.Catalog.open(root)
    key = catalog.keys[make(rg.Catalog.open(root, cache_dir=None)).batch(1).info["sender_index"][3]]
    spoil(root / key)
    loader = make(catalog)
    batches = iter(loader)
    assert_opencv_pixels(next(batches), root, catalog)
    with pytest.raises(rg.ImageError, match=f"{key}: {reason}"):
        next(batches)
    assert_opencv_pixels(next(batches), root, catalog)
    shutil.copy(paired_root / key, root / key)
    assert_opencv_pixels(loader.batch(1), root, catalog)


def test_a_bad_image_in_the_last_batch_still_ends_the_epoch(paired_root, tmp_path):
    root = shutil.copytree(paired_root, tmp_path / "data")
    loader = make(rg.Catalog.open(root), batch_size=30)
    (root / "class0/n_0_ske.jpg").unlink()
    with pytest.raises(rg.ImageError):
        list(loader)
    assert loader.epoch == 1


def test_an_interrupted_step_is_played_again(catalog):
    class Interrupted:
        calls = 0

        def deal(self, *arguments):
            self.calls += 1
            if self.calls == 3:
                raise KeyboardInterrupt
            return games.deal(*arguments)

    games = rg.FixedGames.sample(catalog, rg.Game(), 30)
    batches = iter(make(catalog, game=Interrupted()))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert_same_batches(batches, make(catalog, game=games))


def test_a_world_size_needs_a_rank(catalog):
    with pytest.raises(rg.OptionError, match="world_size=4 needs a rank"):
        len(make(catalog, world_size=4))


def test_a_loader_first_used_in_inference_mode_still_trains(catalog, device):
    loader = make(catalog, device=device)
    with torch.inference_mode():
        loader.batch(0)
    weight = torch.ones((), device=device, requires_grad=True)
    for batch in loader:
        (weight * batch.sender).sum().backward()
    assert weight.grad > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"seed": -1}, "seed must be"),
        ({"games": 0}, "games must be"),
        ({"device": "gpu"}, "device must be"),
        ({"device": "cuda:99"}, "'cuda:99' is missing"),
        ({"decoder": "turbo"}, "decoder must be one of"),
        ({"pixels": 128}, "pixels must be a Pixels"),
        ({"rank": 2, "world_size": 2}, "rank must be below world_size"),
        ({"batch_size": 31, "drop_last": True}, "leaves no batch"),
        ({"batch_size": 1, "game": rg.Game(distractors="batch")}, "only the right candidate"),
        ({"game": rg.Game(7)}, "need 7 classes"),
    ],
)
def test_bad_options_are_refused_at_construction(catalog, options, message):
    with pytest.raises(rg.RefgameError, match=message):
        make(catalog, **options)


def test_a_step_outside_the_epoch_is_refused(catalog):
    with pytest.raises(rg.OptionError, match="step must be a whole number from 0 to 3; got 4"):
        make(catalog).batch(4)
