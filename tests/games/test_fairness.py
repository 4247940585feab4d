"""Seeded statistics: nothing but the message gives the answer away."""

import itertools
import math

import numpy as np
import pytest

import refgame as rg
from refgame import samplers
from refgame._games.dice import Dice, endless_shuffles, subset
from support.games import (
    CATALOG,
    EVEN,
    GAMES,
    INSTANCES,
    LABELS,
    VECTORS,
    all_distinct,
    blind_accuracy,
    deal,
)
from support.helpers import assert_uniform, make_table


def zipf(classes):
    """Class sizes fall as 1/rank, and photos have from 0 to 6 sketches."""
    return make_table(
        [[1] * 4 + [n % 7 for n in range(400 // rank)] for rank in range(1, classes + 1)]
    )


@pytest.mark.parametrize("draw", ["epoch", "class"])
@pytest.mark.parametrize(
    ("match", "distractors"),
    [
        *itertools.product(["instance", "class", "other_instance"], ["classes", "any"]),
        ("instance", "same_class"),
    ],
)
def test_a_blind_receiver_stays_at_chance_on_skewed_data(match, distractors, draw):
    game = rg.Game(4, match=match, distractors=distractors, draw=draw)
    assert blind_accuracy(zipf(50), game) == pytest.approx(0.25, abs=0.01)


def test_with_one_turn_for_each_sender_a_dominant_class_wins_its_share():
    table = zipf(8)
    share = np.mean(table.labels[table.items("sketch")] == 0)
    assert share > 0.33
    assert blind_accuracy(table, rg.Game(4, draw="epoch")) == pytest.approx(share, abs=0.01)


def test_other_class_distractors_leave_the_documented_bias():
    """A class that is shown twice cannot be the target's, and large classes often are."""
    table = zipf(50)
    _, candidates, target, _ = deal(table, rg.Game(4, distractors="other_class"), GAMES)
    labels = table.labels[candidates]
    shown_once = (labels[:, :, None] == labels[:, None, :]).sum(axis=2) == 1
    largest = np.where(shown_once, labels, len(table.classes)).argmin(axis=1)
    assert np.mean(largest == target) == pytest.approx(0.40, abs=0.01)


@pytest.mark.parametrize("distractors", ["classes", "other_class", "same_class", "any"])
def test_positions_and_items_are_uniform_on_even_data(distractors):
    _, candidates, target, _ = deal(EVEN, rg.Game(3, distractors=distractors), GAMES)
    assert_uniform(target, 3)
    for position in range(3):
        assert_uniform(candidates[:, position], 24)
    # Sorting must not reveal the target either, beyond pairing up two of one class.
    if distractors != "other_class":
        assert_uniform((candidates < candidates[np.arange(GAMES), target, None]).sum(axis=1), 3)


def test_all_line_ups_of_classes_are_equally_likely_on_even_data():
    labels = EVEN.labels[deal(EVEN, rg.Game(4), GAMES)[1]]
    assert_uniform(labels @ 6 ** np.arange(4), math.perm(6, 4))


def test_draw_by_class_evens_out_the_classes():
    table = zipf(10)
    assert_uniform(table.labels[deal(table, rg.Game(draw="class"), GAMES)[0]], 10)


@pytest.mark.parametrize("distractors", ["any", "other_class", "same_class"])
def test_fair_hard_distractors_hide_the_target_and_stay_close(distractors):
    units = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)

    def play(fair):
        game = samplers.HardDistractors(rg.Game(4, distractors=distractors), VECTORS, fair=fair)
        dealt = game.deal(CATALOG, 0, 0, np.arange(20_000))
        closeness = (units[dealt.candidates] @ units[dealt.candidates].mT).sum(axis=2) - 1
        return dealt, closeness / 3

    (plain, plain_closeness), (fair, closeness) = play(False), play(True)
    games = np.arange(len(fair.target))
    assert np.mean(plain_closeness.argmax(axis=1) == plain.target) > 0.4
    assert_uniform((closeness > closeness[games, fair.target, None]).sum(axis=1), 4)
    assert closeness.mean() == pytest.approx(plain_closeness.mean(), abs=0.02)
    assert np.array_equal(INSTANCES[fair.sender], INSTANCES[fair.candidates[games, fair.target]])
    labels = LABELS[fair.candidates]
    assert all_distinct(labels) == (distractors == "other_class")
    assert (labels == labels[:, :1]).all() == (distractors == "same_class")


def test_subsets_are_uniform():
    dice = Dice.seeded(0).fork(np.arange(GAMES))
    chosen = subset(dice, 6, np.full(GAMES, 9), np.full(GAMES, 1))
    assert (chosen[:, 0] == 0).all()
    assert_uniform((1 << chosen).sum(axis=1), math.comb(8, 5))


@pytest.mark.parametrize("size", [30, 5000])
def test_shuffles_are_uniform_in_each_place_and_between_neighbours(size):
    starts = np.arange(20_000) * size
    first, second = (endless_shuffles(Dice.seeded(0), size, starts + n) for n in (0, 1))
    assert_uniform(first * 10 // size, 10)
    assert_uniform((second - first) % size % 29, 29)
