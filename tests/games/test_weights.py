"""Targets that are drawn by weights."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, reject, settings, strategies as st

import refgame as rg
from refgame import samplers
from refgame._games.cast import matches
from support.games import (
    CATALOG,
    DISTRACTORS,
    GAMES,
    LABELS,
    MATCHES,
    TABLE,
    VECTORS,
    all_distinct,
    blind_accuracy,
    deal,
)
from support.helpers import assert_same_batches, make_table

PHOTOS = TABLE.items("photo")
SKEWED = np.exp(2 * np.sin(np.arange(len(TABLE)) ** 2.0)) * (np.arange(len(TABLE)) % 7 > 0)


def assert_shares(items, shares):
    counts, expected = np.bincount(items, minlength=len(shares)), shares * len(items)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


@pytest.mark.parametrize("draw", ["epoch", "class", "each_class"])
@pytest.mark.parametrize("match", MATCHES)
def test_targets_follow_the_weights(match, draw):
    game = rg.Game(2, match=match, distractors="batch", draw=draw, weights=SKEWED, shuffle=False)
    dealt = (samplers.deal(game, CATALOG, 0, epoch, np.arange(500)) for epoch in range(60))
    shares = SKEWED * (TABLE.views == 0)
    if draw != "epoch":
        shares /= np.bincount(LABELS, shares)[LABELS]
    assert_shares(np.concatenate([one.candidates for one in dealt]), shares / shares.sum())


@pytest.mark.parametrize(
    "rules",
    [
        {"distractors": "classes"},
        {"distractors": "classes", "match": "other_instance", "draw": "class"},
        {"distractors": "any", "sender": "photo", "receiver": "sketch"},
        {"distractors": "any", "match": "class"},
    ],
)
def test_a_receiver_that_knows_the_weights_stays_at_chance(rules):
    game = rg.Game(4, weights=SKEWED, **rules)
    _, candidates, target, _ = deal(TABLE, game, GAMES)
    assert np.mean(SKEWED[candidates].argmax(axis=1) == target) == pytest.approx(0.25, abs=0.006)
    assert blind_accuracy(TABLE, game) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("draw", "score"), [("epoch", 0.4), (None, 0.25)])
def test_the_default_draw_evens_out_an_item_whose_share_is_above_chance(draw, score):
    weights = np.ones(len(TABLE))
    weights[PHOTOS[:2]] = 78 * 0.4 / 0.3, 78
    game = rg.Game(4, distractors="any", draw=draw, weights=weights)
    assert blind_accuracy(TABLE, game) == pytest.approx(score, abs=0.01)


@pytest.mark.filterwarnings("ignore:never ")
@settings(max_examples=150)
@given(
    sketches=st.lists(st.lists(st.integers(0, 2), min_size=3, max_size=6), min_size=2, max_size=6),
    values=st.lists(st.sampled_from([0, 5e-324, 1e-13, 0.3, 1, 1, 7, 1e9, 1.7e308]), min_size=1),
    size=st.integers(2, 4),
    receiver=st.sampled_from(["photo", "sketch"]),
    match=st.sampled_from(MATCHES),
    distractors=st.sampled_from(DISTRACTORS),
    draw=st.sampled_from([None, "epoch", "class", "each_class"]),
)
def test_any_skew_gives_legal_games(sketches, values, size, receiver, match, distractors, draw):
    table = make_table(sketches)
    weights = np.resize(values, len(table))
    rules = {"receiver": receiver, "match": match, "distractors": distractors, "draw": draw}
    try:
        sender, candidates, target, _ = deal(table, rg.Game(size, weights=weights, **rules), 40)
    except rg.OptionError:
        reject()
    assert (weights[candidates] > 0).all()
    assert np.isin(candidates, table.items(receiver)).all()
    if distractors == "batch":
        assert matches(table, match, sender, candidates[target]).all()
        return
    assert matches(table, match, sender, candidates[np.arange(40), target]).all()
    assert all_distinct((table.labels if distractors == "classes" else table.instances)[candidates])
    own_class = (table.labels[candidates] == table.labels[sender, None]).sum(axis=1)
    assert distractors == "any" or (own_class == (size if distractors == "same_class" else 1)).all()


def test_a_column_follows_a_split_and_equals_an_array():
    prior = np.where(TABLE.views == 0, SKEWED, np.nan)  # The sender's view needs none.
    part, _ = CATALOG.with_columns(prior=prior).split(classes=2)
    own = torch.tensor(part.columns["prior"], requires_grad=True)
    by_name, by_array = (rg.GameLoader(part, rg.Game(weights=w), 16) for w in ("prior", own))
    assert by_name.state_dict() == by_array.state_dict()
    assert_same_batches(by_name, pickle.loads(pickle.dumps(by_array)))
    with pytest.raises(rg.OptionError, match="240 weights, but the catalog has 192"):
        rg.GameLoader(part, rg.Game(weights=prior), 16)
    changed = CATALOG.with_columns(prior=prior + 1).split(classes=2)[0]
    with pytest.raises(rg.StateError, match="weights="):
        rg.GameLoader(changed, rg.Game(weights="prior"), 16).load_state_dict(by_name.state_dict())


def test_a_game_keeps_its_own_copy_and_compares_by_value():
    weights = SKEWED.copy()
    game = rg.Game(weights=weights)
    weights[:] = 1
    assert {game} == {rg.Game(weights=SKEWED.tolist())} != {rg.Game(weights=weights)}
    assert np.array_equal(np.asarray(game.weights), SKEWED)


def with_first(value, rest=1.0):
    return np.where(np.arange(len(TABLE)) == 0, value, rest)


@pytest.mark.parametrize(
    ("weights", "distractors", "message"),
    [
        (with_first(-1), "any", "not negative, but are not for '0/0-0': the first is -1"),
        (with_first(np.nan), "any", "the first is nan"),
        (with_first(np.inf), "any", "the first is inf"),
        (with_first(0, 0), "any", "has the weight 0"),
        (with_first(1, 0), "any", "only 1 can be targets"),
        (with_first(1, 0), "batch", "only one instance"),
        (with_first(1e12), "other_class", "rounds of drawing"),
        ("absent", "any", "no column 'absent'"),
        ("name", "any", "column 'name' must be one number for each item"),
        ({"0/0-0": 1}, "any", "with_columns"),
        ([[1], [1, 2]], "any", "one number for each item"),
    ],
)
def test_bad_weights_are_refused(weights, distractors, message):
    catalog = CATALOG.with_columns(name=list(CATALOG.keys))
    with pytest.raises(rg.OptionError, match=message):
        rg.GameLoader(catalog, rg.Game(distractors=distractors, draw="epoch", weights=weights), 8)


def test_a_weighted_item_that_nobody_sends_is_named():
    table = make_table([[0, 1, 1], [1, 1]])
    with pytest.warns(rg.RefgameWarning, match="never targets .*'0/0-0'"):
        deal(table, rg.Game(2, weights=np.ones(len(table))), 5)


def test_the_variants_show_no_item_without_weight():
    catalog = CATALOG.with_columns(prior=SKEWED)
    game, anywhere = (rg.Game(distractors=d, weights="prior") for d in ("classes", "any"))
    train, test = catalog.split(classes=4)
    for sampler in (
        samplers.SenderSeesAll(game),
        samplers.AbsentTarget(game, 0.5),
        samplers.MixedDistractors(game, 0.5),
        samplers.SeveralTargets(game, 2),
        samplers.HardDistractors(anywhere, VECTORS, fair=False),
        samplers.Pools(samplers.HardDistractors(anywhere, VECTORS)),
        samplers.AcrossSplits(game, targets=test, distractors=train),
        samplers.Pools(anywhere),
    ):
        assert SKEWED[sampler.deal(catalog, 0, 0, np.arange(200)).candidates].all()
    with pytest.raises(rg.OptionError, match="would not follow"):
        rg.GameLoader(catalog, samplers.HardDistractors(anywhere, VECTORS), 4)
