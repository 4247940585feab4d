import pickle

import numpy as np
import pytest
import torch

import refgame as rg
from refgame.samplers import Repeat, Rounds
from support.games import CATALOG, INSTANCES, LABELS, VECTORS
from support.helpers import assert_same_batches, assert_uniform

SAME_IMAGE = rg.Game(4, sender="photo")
GAMES = {
    "game": rg.Game(4),
    "pool": rg.Game(4, distractors="batch"),
    "pools": rg.samplers.Pools(rg.Game(4)),
    "hard": rg.samplers.HardDistractors(rg.Game(4, distractors="any"), VECTORS),
    "sees all": rg.samplers.SenderSeesAll(rg.Game(4)),
    "fixed": rg.FixedGames.sample(CATALOG, SAME_IMAGE, 12),
}


def deal(game, count):
    return rg.samplers.deal(game, CATALOG, 3, 1, np.arange(count))


def targets_of(dealt):
    return dealt.candidates[np.arange(len(dealt.target)), dealt.target]


@pytest.mark.parametrize("name", GAMES)
def test_copies_are_the_games_own_records(name):
    once, copies = (
        rg.GameDataset(CATALOG, game, images=None) for game in (GAMES[name], Repeat(GAMES[name], 3))
    )
    once.set_epoch(2)
    copies.set_epoch(2)
    assert len(copies) == 3 * len(once)
    assert copies[:36] == [once[n // 3] | {"copy_of": n // 3} for n in range(36)]


class Wraps:
    def __init__(self, sampler):
        self.sampler = sampler

    def deal(self, catalog, seed, epoch, numbers):
        return rg.samplers.deal(self.sampler, catalog, seed, epoch, numbers)


@pytest.mark.parametrize(
    "game", [Repeat(rg.Game(3), 4), Wraps(Repeat(rg.Game(3), 4)), Repeat(Repeat(rg.Game(3), 2), 2)]
)
def test_copies_have_the_same_texts_and_crops(game):
    images = np.random.default_rng(0).integers(0, 256, (20, 16, 16, 3), np.uint8)
    captions = [[f"{item} {n}" for n in range(50)] for item in range(20)]
    catalog = rg.Catalog.from_arrays(images, np.arange(20) % 5).with_columns(caption=captions)
    pixels = rg.Pixels(8, augment=rg.Augment(crop=(0.2, 1), flip=0.5))
    options = {"pixels": pixels, "columns": ["caption"]}
    once = rg.GameLoader(catalog, rg.Game(3), 2, **options).batch(0)
    copies = rg.GameLoader(catalog, game, 8, **options).batch(0)
    assert torch.equal(copies.sender, once.sender.repeat_interleave(4, 0))
    assert torch.equal(copies.candidates, once.candidates.repeat_interleave(4, 0))
    captions = once.info["candidate_caption"]
    assert copies.info["candidate_caption"] == [captions[n // 4] for n in range(8)]


@pytest.mark.parametrize("name", GAMES)
def test_each_candidate_is_the_target_once_before_any_is_again(name):
    dealt = deal(Rounds(GAMES[name], 12), 96)
    assert np.array_equal(dealt.info["context"] * 12 + dealt.info["round"], np.arange(96))
    lineups = np.sort(dealt.candidates).reshape(8, 12, 4)
    assert (lineups == lineups[:, :1]).all()
    assert (np.sort(targets_of(dealt).reshape(8, 3, 4)) == lineups[:, :1]).all()
    sender = dealt.sender.reshape(96, -1)[:, 0]
    assert np.array_equal(INSTANCES[sender], INSTANCES[targets_of(dealt)])
    assert len(set(zip(dealt.info["context"], sender, strict=True))) <= 8 * 4


def test_no_round_shows_its_target():
    dealt = deal(Rounds(rg.Game(4), 4), 16_000)
    assert_uniform(dealt.info["round"] * 16 + dealt.target * 4 + np.roll(dealt.target, 1), 64)
    assert_uniform(dealt.info["round"] * 10 + LABELS[targets_of(dealt)], 40)


def test_rounds_mark_distractors_that_share_the_targets_class():
    dealt = deal(Rounds(rg.Game(6, match="class", distractors="other_class"), 6), 120)
    right = LABELS[dealt.candidates] == LABELS[dealt.sender, None]
    assert right.sum(axis=1).max() > 1
    assert np.array_equal(dealt.info["correct"], right)


@pytest.mark.parametrize("runs", [Repeat, Rounds])
def test_a_loader_resumes_inside_a_run(runs):
    first = rg.GameLoader(CATALOG, runs(GAMES["fixed"], 4), 3)
    second = pickle.loads(pickle.dumps(first))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same_batches(list(batches), list(second))
    with pytest.raises(rg.StateError):
        rg.GameLoader(CATALOG, runs(GAMES["fixed"], 2), 3).load_state_dict(second.state_dict())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Repeat(rg.Game(), 0), "times must be"),
        (lambda: Repeat("game", 2), "game must be a Game"),
        (lambda: Repeat(GAMES["fixed"], 2), "games must be .* 24"),
        (lambda: Repeat(Wraps(GAMES["pool"]), 2), "needs a pool's size"),
        (lambda: Rounds(rg.samplers.AbsentTarget(rg.Game(), 0.5), 2), "AbsentTarget does not"),
        (lambda: Rounds(Wraps(rg.Game()), 2), "cannot tell what the sender would see"),
    ],
)
def test_what_makes_no_sense_is_refused(make, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.GameLoader(CATALOG, make(), 4, games=28)
