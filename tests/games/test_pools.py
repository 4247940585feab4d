"""Shared pools: in order, from line-ups, from a user's sampler, and fixed."""

import pickle

import numpy as np
import pytest
import torch

import refgame as rg
from refgame import samplers
from support.games import CATALOG, INSTANCES, LABELS, VECTORS, all_distinct
from support.helpers import assert_same_batches, assert_uniform

ONE_CLASS = samplers.Pools(rg.Game(5, distractors="same_class"))
SIMILAR = samplers.Pools(samplers.HardDistractors(rg.Game(5, distractors="any"), VECTORS))
BY_CLASS = rg.Game(match="class", distractors="batch")
FIXED = rg.FixedGames.sample(CATALOG, BY_CLASS, 35, games_per_pool=5)
FILE = """# refgame fixed games - version 5
sender,target,pool,position,candidate,also_correct,said
"0/0-1",1,0,0,"1/0-0","","round"
"1/0-1",0,0,1,"0/0-0","1","'=flat"
"2/0-1","absent",1,0,"3/0-0","","red"
"3/0-1",0,1,1,"3/0-0","","tall"
"""


def stacked(batches, field):
    return np.stack([b.target if field == "target" else b.info[field] for b in batches])


def played(batches):
    """Each real batch's games, in no order."""
    fields = ("sender_index", "candidate_index", "correct")
    real = (batch for batch in batches if batch.info["valid"].all())
    return sorted(str([b.target.tolist(), *(b.info[f].tolist() for f in fields)]) for b in real)


def test_an_unshuffled_pool_has_the_same_games_with_the_diagonal_right(catalog):
    pixels = rg.Pixels(16, augment=rg.Augment(stored_size=24, crop=(0.3, 1), flip=0.5))
    mixed, plain = (
        rg.GameLoader(catalog, rg.Game(distractors="batch", shuffle=on), 7, pixels=pixels, games=18)
        for on in (True, False)
    )
    for ours, theirs in zip(plain, mixed, strict=True):
        assert ours.target.tolist() == list(range(len(ours.target)))
        assert torch.equal(ours.sender, theirs.sender)
        assert torch.equal(ours.candidates, theirs.candidates[theirs.target])
        assert torch.equal(ours.info["correct"], theirs.info["correct"][:, theirs.target])
    with pytest.raises(rg.StateError, match="shuffle=False"):
        mixed.load_state_dict(plain.state_dict())


def test_only_a_pool_may_stay_in_order():
    with pytest.raises(rg.OptionError, match="give the target away"):
        rg.Game(shuffle=False)
    with pytest.raises(rg.OptionError, match="shuffle must be"):
        rg.Game(distractors="batch", shuffle="no")


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize(
    ("match", "distractors"),
    [("instance", "same_class"), ("class", "any"), ("other_instance", "classes")],
)
def test_a_line_up_becomes_a_pool_with_a_sender_for_each(match, distractors, shuffle):
    pools = samplers.Pools(rg.Game(6, match=match, distractors=distractors), shuffle=shuffle)
    batches = list(rg.GameLoader(CATALOG, pools, 6))
    assert len(batches) == 160 // 6
    sender, pool, target, correct = (
        stacked(batches, field)
        for field in ("sender_index", "candidate_index", "target", "correct")
    )
    assert np.isin(sender, CATALOG.items("sketch")).all()
    assert np.isin(pool, CATALOG.items("photo")).all()
    assert all_distinct(INSTANCES[pool])
    assert (np.sort(target) == np.arange(6)).all()
    assert (target == np.arange(6)).all() != shuffle
    same_class, same = (of[sender][..., None] == of[pool][:, None] for of in (LABELS, INSTANCES))
    right = {"instance": same, "class": same_class, "other_instance": same_class & ~same}[match]
    assert np.array_equal(correct, right)
    assert np.take_along_axis(correct, target[..., None], 2).all()
    assert same_class.all() == (distractors == "same_class")


def test_a_similar_pool_is_an_image_with_its_nearest_at_any_position():
    photos = CATALOG.items("photo")
    units = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    nearest = np.sort(photos[np.argsort(-units @ units[photos].T, axis=1)[:, :5]], axis=1)
    pools = SIMILAR.deal(CATALOG, 0, 0, np.arange(10_000)).candidates.reshape(-1, 5)
    is_centre = (nearest[pools] == np.sort(pools)[:, None]).all(axis=2)
    assert is_centre.any(axis=1).all()
    assert_uniform(is_centre[is_centre.sum(axis=1) == 1].argmax(axis=1), 5)


@pytest.mark.parametrize("game", [ONE_CLASS, SIMILAR, FIXED])
@pytest.mark.parametrize("ranks", [2, 3, 9])
def test_ranks_share_out_whole_pools_and_resume_them(game, ranks):
    def loader(**where):
        return rg.GameLoader(CATALOG, game, 5, games=35, **where)

    alone, first = played(loader()), loader()
    shares = [list(loader(rank=rank, world_size=ranks)) for rank in range(ranks)]
    assert {len(share) for share in shares} == {-(-7 // ranks)}
    everything = [batch for share in shares for batch in share]
    assert sum(int(batch.info["valid"].sum()) for batch in everything) == 35
    assert played(everything) == alone

    batches = [next(iter(first))]
    for rank in range(ranks):
        later = pickle.loads(pickle.dumps(loader(rank=rank, world_size=ranks)))
        later.load_state_dict(first.state_dict())
        batches += later
    assert played(batches) == alone


@pytest.mark.parametrize("game", [ONE_CLASS, FIXED])
def test_nothing_cuts_through_a_pool(game):
    with pytest.raises(rg.OptionError, match="batch_size must be 5; got 10"):
        rg.GameLoader(CATALOG, game, 10)
    with pytest.raises(rg.OptionError, match="use 10 or 15"):
        rg.GameLoader(CATALOG, game, 5, games=12)
    with pytest.raises(rg.OptionError, match="whole pools"):
        game.deal(CATALOG, 0, 0, np.arange(1, 6))
    loader = rg.GameLoader(CATALOG, game, 5)
    with pytest.raises(rg.StateError, match="inside a pool"):  # noqa: PT012
        loader.load_state_dict(loader.state_dict() | {"games_done": 3})
        next(iter(loader))


def test_pools_refuse_another_sizes_state_and_games_without_line_ups():
    other = rg.GameLoader(CATALOG, samplers.Pools(rg.Game(4, distractors="same_class")), 4)
    with pytest.raises(rg.StateError, match="pools of 4"):
        rg.GameLoader(CATALOG, ONE_CLASS, 5).load_state_dict(other.state_dict())
    for game in (BY_CLASS, samplers.AbsentTarget(rg.Game(), 0.5)):
        with pytest.raises(rg.OptionError, match="Pools needs"):
            samplers.Pools(game)


class Through:
    def __init__(self, game, games=None):
        self.game, self.games = game, games

    def deal(self, catalog, seed, epoch, numbers):
        return samplers.deal(self.game, catalog, seed, epoch, numbers, games=self.games)


@pytest.mark.parametrize("games", [None, 45])
@pytest.mark.parametrize("game", [rg.Game(3), BY_CLASS, rg.Game(weights="prior")])
def test_a_sampler_that_builds_on_a_game_plays_its_batches(game, games):
    catalog = CATALOG.with_columns(prior=np.arange(len(CATALOG)))
    options = {"games": games, "seed": 3, "rank": 1, "world_size": 2, "columns": ["prior"]}
    ours, theirs = (rg.GameLoader(catalog, g, 7, **options) for g in (Through(game, games), game))
    for _ in range(2):
        assert_same_batches(ours, theirs)
    rg.GameLoader(catalog, Through(game, games), 9, **options).load_state_dict(ours.state_dict())


@pytest.mark.parametrize("numbers", [[], [-1], [0.5], [[0]]])
def test_dealing_needs_game_numbers(numbers):
    with pytest.raises(rg.OptionError, match="numbers must be"):
        samplers.deal(rg.Game(), CATALOG, 0, 0, numbers)


class Twice:
    """Shows its first image twice, and has no answer for its last game."""

    games_per_pool = 3

    def __init__(self, **info):
        self.info = info

    def deal(self, catalog, seed, epoch, numbers):
        items = numbers[[0, 0, 2]] % len(catalog)
        return rg.Deal(items, items, np.array([0, 0, 3]), self.info)


def test_a_users_pool_marks_copies_and_augments_each_on_its_own(catalog):
    pixels = rg.Pixels(16, augment=rg.Augment(stored_size=32, crop=(0.1, 0.9)))
    loader = rg.GameLoader(catalog, Twice(), 3, pixels=pixels, games=12)
    for step, batch in enumerate(loader):
        assert batch.info["candidate_index"].tolist() == [3 * step, 3 * step, 3 * step + 2]
        assert batch.info["correct"].int().tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]]
        assert not torch.equal(*batch.candidates[:2])
        assert torch.equal(batch.candidates, loader.batch(step, epoch=0).candidates)
    with pytest.raises(rg.OptionError, match=r"mask of shape \[3, 3\]"):
        rg.GameLoader(catalog, Twice(correct=np.ones(3, bool)), 3)


@pytest.mark.parametrize("game", [BY_CLASS, ONE_CLASS, Twice()])
def test_fixed_pools_replay_a_loader_through_a_file_and_through_arrays(game, tmp_path):
    size = getattr(game, "games_per_pool", 5)
    sampled = rg.FixedGames.sample(CATALOG, game, 30, seed=2, games_per_pool=size)
    sampled.write(tmp_path / "p.csv")
    batches = list(rg.GameLoader(CATALOG, sampled, size))
    *arrays, correct = (
        stacked(batches, field)
        for field in ("sender_index", "candidate_index", "target", "correct")
    )
    for fixed in (
        rg.FixedGames.read(tmp_path / "p.csv", CATALOG),
        rg.FixedGames.from_arrays(CATALOG, *arrays, correct=correct),
    ):
        assert (len(fixed), fixed.games_per_pool) == (30, size)
        assert_same_batches(rg.GameLoader(CATALOG, fixed, size), batches)


@pytest.mark.parametrize(
    ("game", "size", "message"),
    [(BY_CLASS, 4, "use 8 or 12"), (BY_CLASS, 1, "only the right"), (rg.Game(), 5, "have none")],
)
def test_fixing_needs_full_pools(game, size, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.FixedGames.sample(CATALOG, game, 10, games_per_pool=size)


def read(tmp_path, text):
    (tmp_path / "pools.csv").write_bytes(text.encode())
    return rg.FixedGames.read(tmp_path / "pools.csv", CATALOG)


def test_the_file_of_pools_is_pinned_and_may_be_sorted_in_a_spreadsheet(tmp_path):
    title, header, *lines = FILE.replace('"', "").replace(",", ";").splitlines()
    fixed = read(tmp_path, "\r\n".join([f"\ufeff{title};;;", header, *reversed(lines)]))
    fixed.write(tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text() == FILE
    first, second = rg.GameLoader(CATALOG, fixed, 2)
    assert [CATALOG.keys[item] for item in first.info["candidate_index"]] == ["1/0-0", "0/0-0"]
    assert (first.target.tolist(), second.target.tolist()) == ([1, 0], [2, 0])
    assert first.info["said"] == ["round", "=flat"]
    assert first.info["correct"].int().tolist() == [[0, 1], [1, 1]]
    assert second.info["correct"].int().tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FILE.replace("0,1,1,", "0,1,0,"), "line 6: pool 1 has position 0 twice"),
        (FILE.replace("0,1,1,", "0,1,2,"), "line 6: pool 1 has no position 1"),
        (FILE.replace("0,1,1,", "2,1,1,"), "line 6: a position must be .* 0 to 1; got 2"),
        (FILE.replace("0,1,1,", "0,x,1,"), "line 6: a pool or a position"),
        (FILE[: FILE.rindex('"3/0-1')], "line 5: pool 1 has 1 of the games"),
        (FILE[: FILE.rindex('"1/0-1')], "needs at least 2"),
        (FILE + "sender,target,candidate_0,candidate_1\n0/0-1,0,0/0-0,1/0-0", "cannot be mixed"),
    ],
)
def test_a_broken_pool_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(rg.DataError, match=message):
        read(tmp_path, text)


def test_a_pools_columns_cannot_take_the_files_names():
    with pytest.raises(rg.OptionError, match="cannot be called 'position'"):
        rg.FixedGames.from_arrays(CATALOG, [[1, 4]], [[0, 3]], [[0, 1]], position=[7, 8])


@pytest.mark.parametrize("game", [BY_CLASS, samplers.Pools(rg.Game(4))], ids=["batch", "Pools"])
@pytest.mark.parametrize(("ranks", "left"), [(1, 1), (3, 1), (3, 2), (3, 3), (3, 4)])
def test_an_epochs_last_pool_is_never_one_image(game, ranks, left):
    games = 4 * ranks + (left if game is BY_CLASS else 4 * left)
    played = 0
    for rank in range(ranks):
        for batch in rg.GameLoader(CATALOG, game, 4, games=games, rank=rank, world_size=ranks):
            assert len(batch.info["sender_index"].unique()) == len(batch.candidates) > 1
            played += int(batch.info["valid"].sum())
    assert played == games


def test_an_epoch_of_one_game_has_no_pool():
    with pytest.raises(rg.OptionError, match="games=1"):
        rg.GameLoader(CATALOG, BY_CLASS, 4, games=1)
