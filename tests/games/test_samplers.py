import hashlib
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

import refgame as rg
from refgame import samplers
from support.games import CATALOG, INSTANCES, LABELS, VECTORS, all_distinct
from support.helpers import assert_same_batches, assert_uniform

HELD_OUT = [1, 2, 11, 14, 17, 21, 28, 30, 33, 36, 40, 42, 49, 51, 56, 62, 65, 68, 75, 76]
_IS_HELD = np.isin(CATALOG.instances, HELD_OUT)  # Two instances of each class.
TRAIN, TEST = CATALOG.select(~_IS_HELD), CATALOG.select(_IS_HELD)
SAMPLERS = {
    "sees all": samplers.SenderSeesAll(rg.Game(4)),
    "absent": samplers.AbsentTarget(rg.Game(4), 0.2),
    "mixed": samplers.MixedDistractors(rg.Game(4), 0.3),
    "set": samplers.SeveralTargets(rg.Game(4), 2),
    "concept": samplers.SeveralTargets(rg.Game(4), 2, shared=False),
    "hard": samplers.HardDistractors(rg.Game(4, distractors="any"), VECTORS, nearest=6),
    "splits": samplers.AcrossSplits(rg.Game(4), targets=TEST, distractors=TRAIN),
}
sizes, seeds = st.integers(2, 5), st.integers(0, 2**64 - 1)


def deal(sampler, count=100, seed=0):
    return sampler.deal(CATALOG, seed, 1, np.arange(count))


def at_target(dealt):
    return np.arange(dealt.candidates.shape[1]) == dealt.target[:, None]


@given(sizes, seeds, st.sampled_from(["photo", "sketch"]))
def test_the_sender_sees_every_candidate_with_the_target_first(size, seed, view):
    dealt = deal(samplers.SenderSeesAll(rg.Game(size, sender=view)), seed=seed)
    seen, shown = INSTANCES[dealt.sender], INSTANCES[dealt.candidates]
    assert np.isin(dealt.sender, CATALOG.items(view)).all()
    assert np.array_equal(np.sort(seen), np.sort(shown))
    assert np.array_equal(seen[:, :1] == shown, at_target(dealt))


def test_the_senders_order_says_nothing_of_the_receivers():
    dealt = deal(SAMPLERS["sees all"], 20_000)
    places = (INSTANCES[dealt.sender, None] == INSTANCES[dealt.candidates][:, None]).argmax(axis=2)
    assert_uniform(places @ 4 ** np.arange(4), 24)


@given(sizes, seeds, st.sampled_from(["classes", "other_class", "same_class", "any"]))
def test_the_label_is_k_just_when_the_target_is_absent(size, seed, distractors):
    dealt = deal(samplers.AbsentTarget(rg.Game(size, distractors=distractors), 0.5), seed=seed)
    assert all_distinct(INSTANCES[dealt.candidates])
    assert np.array_equal(
        INSTANCES[dealt.candidates] == INSTANCES[dealt.sender, None], at_target(dealt)
    )


def test_absence_has_its_probability_and_can_be_written_down(tmp_path):
    assert_uniform(deal(SAMPLERS["absent"], 20_000).target, 5)
    sampled = rg.FixedGames.sample(CATALOG, SAMPLERS["absent"], 50)
    sampled.write(tmp_path / "games.csv")
    games = [rg.FixedGames.read(tmp_path / "games.csv", CATALOG), sampled]
    assert ',"absent",' in (tmp_path / "games.csv").read_text()
    assert_same_batches(*(rg.GameLoader(CATALOG, game, 25, games=50) for game in games))


@pytest.mark.parametrize("p", [0, 0.5, 1])
def test_each_distractor_shares_the_class_with_probability_p(p):
    dealt = deal(samplers.MixedDistractors(rg.Game(4), p), 20_000)
    assert all_distinct(INSTANCES[dealt.candidates])
    assert np.array_equal(INSTANCES[dealt.candidates][at_target(dealt)], INSTANCES[dealt.sender])
    alike = (LABELS[dealt.candidates] == LABELS[dealt.sender, None])[~at_target(dealt)]
    assert alike.mean() == pytest.approx(p, abs=0.01)
    shares_with_none = np.mean(~alike.reshape(-1, 3).any(axis=1))
    assert shares_with_none == pytest.approx((1 - p) / (1 + 2 * p), abs=0.01)


@given(st.integers(2, 4), st.integers(1, 4), seeds, st.booleans(), st.booleans())
def test_masks_mark_one_class_for_both_players(right, wrong, seed, shared, in_sets):
    if in_sets:
        game = rg.Game(right + wrong * right)
    else:
        game = rg.Game(right + wrong, distractors="other_class")
    sampler = samplers.SeveralTargets(game, right, shared=shared)
    sender, candidates, target, info = deal(sampler, seed=seed)
    concept = LABELS[candidates[np.arange(len(target)), target], None]
    for items, mask in ((sender, info["sender_mask"]), (candidates, info["correct"])):
        assert np.array_equal(LABELS[items] == concept, mask)
        assert (mask.sum(axis=1) == right).all()
        assert all_distinct(items)
    if shared:
        assert np.array_equal(np.sort(sender), np.sort(candidates))
    else:
        assert all_distinct(np.hstack([sender, candidates]))


def test_the_players_masks_are_uniform_and_independent():
    info = deal(SAMPLERS["set"], 20_000).info
    assert_uniform(np.hstack([info["sender_mask"], info["correct"]]) @ 2 ** np.arange(8), 36)


@pytest.mark.parametrize("rule", ["any", "other_class", "same_class"])
@pytest.mark.parametrize("nearest", [3, 6])
def test_hard_distractors_are_the_nearest_allowed(rule, nearest):
    game = rg.Game(4, distractors=rule)
    dealt = deal(samplers.HardDistractors(game, VECTORS, nearest=nearest, fair=False))
    photos, units = CATALOG.items("photo"), VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    assert all_distinct(dealt.candidates)
    for candidates, target in zip(
        dealt.candidates, dealt.candidates[at_target(dealt)], strict=True
    ):
        same = LABELS[photos] == LABELS[target]
        allowed = photos[
            {"any": True, "other_class": ~same, "same_class": same}[rule] & (photos != target)
        ]
        ranked = allowed[np.argsort(-units[allowed] @ units[target])]
        assert set(candidates) - {target} <= set(ranked[:nearest])


@given(sizes, seeds, st.sampled_from(["classes", "any"]))
def test_targets_and_distractors_keep_to_their_splits(size, seed, distractors):
    game = rg.Game(size, distractors=distractors)
    dealt = deal(samplers.AcrossSplits(game, targets=TEST, distractors=TRAIN), seed=seed)
    keys = np.array(CATALOG.keys)[dealt.candidates]
    assert np.array_equal(np.isin(keys, TEST.keys), at_target(dealt))
    assert np.array_equal(INSTANCES[dealt.candidates][at_target(dealt)], INSTANCES[dealt.sender])
    assert all_distinct((LABELS if distractors == "classes" else INSTANCES)[dealt.candidates])


@pytest.mark.parametrize("name", ["sees all", "mixed", "splits"])
def test_the_targets_position_and_class_are_uniform(name):
    dealt = deal(SAMPLERS[name], 20_000)
    assert_uniform(dealt.target * 10 + LABELS[dealt.candidates[at_target(dealt)]], 40)


def test_each_class_fills_every_pool_once():
    game = rg.Game(sender="photo", distractors="batch", draw="each_class")
    loader = rg.GameLoader(CATALOG, game, 10, games=95)
    for _ in range(3):
        pools = [batch.info["candidate_class"].tolist() for batch in loader]
        assert [len(set(pool)) for pool in pools] == [10] * 9 + [5]


def digest(game):
    batch = rg.GameLoader(CATALOG, game, 40, seed=5).batch(0, epoch=2)
    numbers = [batch.info["sender_index"], batch.info["candidate_index"], batch.target]
    return hashlib.sha256(str([column.tolist() for column in numbers]).encode()).hexdigest()[:12]


def test_a_seed_gives_the_same_games_in_every_release():
    unfair = samplers.HardDistractors(rg.Game(4, distractors="any"), VECTORS, nearest=6, fair=False)
    games = SAMPLERS | {"each class": rg.Game(draw="each_class"), "unfair": unfair}
    assert {name: digest(game) for name, game in games.items()} == {
        "sees all": "42a636b45f39",
        "absent": "88e37958dfa0",
        "mixed": "3c8b6b6acde0",
        "set": "ac15b6d77503",
        "concept": "73fe7b9bc3b6",
        "hard": "a1bc1bc6b1b1",
        "unfair": "ba3f1e4e6afd",
        "splits": "dc98bde742c0",
        "each class": "267aa8ea4aea",
    }


@pytest.mark.parametrize("name", SAMPLERS)
def test_games_depend_only_on_their_numbers_even_after_pickling(name):
    loader = rg.GameLoader(CATALOG, SAMPLERS[name], 40)
    copy = pickle.loads(pickle.dumps(rg.GameLoader(CATALOG, SAMPLERS[name], 1)))
    for number in (0, 17, 39):
        assert torch.equal(copy.batch(number).candidates[0], loader.batch(0).candidates[number])


class Returns:
    def __init__(self, *dealt):
        self.dealt = dealt

    def deal(self, catalog, seed, epoch, numbers):
        return self.dealt


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Returns([0]), "must return a Deal"),
        (lambda: Returns([-1], [[0, 1]], [0]), "gave -1 as sender, outside 0 to 239"),
        (lambda: Returns([0], [[0, 240]], [0]), "gave 240 as candidates"),
        (lambda: Returns([0], [[0, 1]], [3]), "gave 3 as target, outside 0 to 2"),
        (lambda: Returns([0.5], [[0, 1]], [0]), "sender as integers"),
        (lambda: Returns([0, 1], [[0, 1]], [0]), "for each of 1 games as sender"),
        (lambda: Returns([0], [[0, 1]], [0], {"valid": [True]}), "may not set 'valid'"),
        (lambda: rg.Game, "game must be a Game"),
        (lambda: samplers.AbsentTarget(rg.Game(), 1.5), "p must be a probability"),
        (lambda: samplers.SenderSeesAll(rg.Game(distractors="batch")), "whose distractors are"),
        (lambda: samplers.SeveralTargets(rg.Game(4), 4), "targets must be"),
        (lambda: samplers.SeveralTargets(rg.Game(5), 2), "a multiple of 2; got 5"),
        (
            lambda: samplers.HardDistractors(rg.Game(11, distractors="other_class"), VECTORS),
            "need as many classes, but there are 10",
        ),
        (
            lambda: samplers.HardDistractors(rg.Game(distractors="any"), VECTORS[1:]),
            "a row for each",
        ),
        (lambda: samplers.HardDistractors(rg.Game(distractors="any"), VECTORS * 0), "all zeros"),
        (
            lambda: samplers.HardDistractors(rg.Game(distractors="same_class"), VECTORS, nearest=8),
            "only 7 neighbours",
        ),
    ],
)
def test_a_bad_sampler_is_refused_at_construction(make, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.GameLoader(CATALOG, make(), 4)


def test_splits_need_the_catalog_that_they_came_from():
    with pytest.raises(rg.OptionError, match="the one that was split"):
        rg.GameLoader(TEST, SAMPLERS["splits"], 4)


def test_the_right_images_can_come_first():
    usual = deal(SAMPLERS["concept"])
    first = deal(samplers.SeveralTargets(rg.Game(4), 2, shared=False, shuffle=False))
    assert (first.info["correct"] == [True, True, False, False]).all()
    assert np.array_equal(first.sender[:, :2].ravel(), usual.sender[usual.info["sender_mask"]])
    assert np.array_equal(first.candidates[:, :2].ravel(), usual.candidates[usual.info["correct"]])


def test_several_lineups_can_join_into_one_pool():
    game = rg.Game(3, distractors="same_class")
    alone = deal(samplers.Pools(game, shuffle=False), 24)
    batch = rg.GameLoader(CATALOG, samplers.Pools(game, per_batch=4), 12).batch(1, epoch=1)
    assert np.array_equal(batch.info["sender_index"], alone.sender[12:])
    assert np.array_equal(batch.info["candidate_index"][batch.target], alone.candidates[12:])
    assert batch.info["correct"].shape == (12, 12)
