"""The default draw on lopsided data, and the right answers of `match="other_instance"`."""

import numpy as np
import pytest

import refgame as rg
from refgame import samplers
from refgame._games.dealer import GameDealer
from support.games import EVEN, GAMES, MATCHES, blind_accuracy, deal
from support.helpers import make_table

# The first class has 60% of the photos.
LOPSIDED = make_table([[1, 2] * 120] + [[1, 2] * 8] * 10)
# Its photos are even, but the first class has most of the sketches.
MANY_SKETCHES = make_table([[12] * 8] + [[1] * 8] * 7)
# One photo of each class has most of its sketches, and one has most of all.
FAVOURITES = make_table([[90, 1, 1, 1, 1, 1]] + [[9, 1, 1, 1, 1, 1]] * 4)


def catalog_of(table):
    arrays = {"views": table.views, "instances": table.instances}
    return rg.Catalog.from_arrays(np.zeros((len(table), 1)), table.labels, **arrays)


@pytest.mark.parametrize(
    ("table", "rules"),
    [
        *((LOPSIDED, {"match": match}) for match in MATCHES),
        (LOPSIDED, {"sender": "photo", "receiver": "sketch"}),
        (MANY_SKETCHES, {}),
        (FAVOURITES, {"distractors": "any"}),
        (FAVOURITES, {"distractors": "same_class"}),
        (EVEN, {"weights": 1 + 20 * (EVEN.labels < 2)}),
        (make_table([[1] * size for size in (9, 5, 3, 2)]), {}),
    ],
)
def test_a_blind_receiver_stays_at_chance(table, rules):
    assert blind_accuracy(table, rg.Game(4, draw="epoch", **rules)) > 0.35
    assert blind_accuracy(table, rg.Game(4, **rules)) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    "rules", [{"distractors": "other_class"}, {"distractors": "any", "match": "other_instance"}]
)
def test_a_large_class_tells_nothing_where_classes_may_repeat(rules):
    even = blind_accuracy(make_table([[1, 2] * 8] * 11), rg.Game(4, **rules))
    assert blind_accuracy(LOPSIDED, rg.Game(4, **rules)) < even + 0.01 < 0.29


def test_only_the_large_class_loses_turns_and_an_explicit_epoch_none():
    senders = LOPSIDED.items("sketch")
    assert sorted(deal(LOPSIDED, rg.Game(draw="epoch"), len(senders))[0]) == senders.tolist()
    played = deal(LOPSIDED, rg.Game(), len(senders))[0]
    assert np.isin(senders[LOPSIDED.labels[senders] > 0], played).all()


@pytest.mark.parametrize(
    ("table", "rules"),
    [
        (make_table([[1] * size for size in (5, 5, 4, 3, 3)]), {}),  # Exactly 1/K.
        (make_table([[1] * 5] * 3), {"distractors": "other_class"}),
        (LOPSIDED, {"distractors": "any"}),
        (LOPSIDED, {"distractors": "same_class"}),
        (LOPSIDED, {"distractors": "batch"}),
    ],
)
def test_fair_games_and_their_states_are_those_of_an_explicit_epoch(table, rules):
    games = [rg.Game(4, draw=draw, **rules) for draw in (None, "epoch")]
    assert np.array_equal(*(deal(table, game, 200)[1] for game in games))
    assert len({GameDealer(table, game, 0, None).describe() for game in games}) == 1


def test_pools_in_which_all_are_targets_are_left_alone():
    catalog = catalog_of(LOPSIDED)
    pools = (samplers.Pools(rg.Game(4, draw=draw)) for draw in (None, "epoch"))
    assert np.array_equal(*(one.deal(catalog, 0, 0, np.arange(200)).sender for one in pools))


def across_splits(game, catalog):
    rest, held_out = catalog.split(instances=0.5)
    return samplers.AcrossSplits(game, targets=held_out, distractors=rest)


@pytest.mark.parametrize(
    ("make", "most"), [(lambda game, _: samplers.SenderSeesAll(game), 0.26), (across_splits, 0.3)]
)
def test_samplers_are_evened_out_too(make, most):
    catalog = catalog_of(LOPSIDED)
    dealt = make(rg.Game(4), catalog).deal(catalog, 0, 0, np.arange(GAMES))
    picks = (catalog.labels[dealt.candidates] == 0).argmax(axis=1)
    assert np.mean(picks == dealt.target) < most


@pytest.mark.parametrize("rules", [{}, {"distractors": "any", "match": "other_instance"}])
def test_a_changed_game_depends_only_on_its_number(rules):
    dealer = GameDealer(LOPSIDED, rg.Game(4, **rules), 3, None)
    together = dealer.deal(2, np.arange(60)[None]).candidates[0]
    alone = [dealer.deal(2, np.array([[number]])).candidates[0, 0] for number in range(60)]
    assert np.array_equal(alone, together)


def test_a_state_from_before_the_evening_names_the_draw_that_loads_it():
    catalog = catalog_of(LOPSIDED)
    one_turn_each = rg.GameLoader(catalog, rg.Game(draw="epoch"), 8)
    state = one_turn_each.state_dict() | {"rules": "Game()", "games_done": 8}  # As 0.2 spells it.
    one_turn_each.load_state_dict(state)
    with pytest.raises(rg.StateError, match="draw='epoch'"):
        rg.GameLoader(catalog, rg.Game(), 8).load_state_dict(state)


OTHER = rg.Game(3, sender="photo", match="other_instance", distractors="any")


@pytest.mark.parametrize(
    "make",
    [
        lambda catalog: samplers.SenderSeesAll(OTHER),
        lambda catalog: samplers.HardDistractors(OTHER, np.eye(3)[catalog.labels] + 0.1),
        lambda catalog: samplers.AcrossSplits(OTHER, targets=catalog, distractors=catalog),
    ],
)
def test_samplers_never_show_the_senders_own_image_or_only_right_ones(make):
    catalog = catalog_of(make_table([[0] * 4] * 3))
    dealt = make(catalog).deal(catalog, 0, 0, np.arange(2000))
    assert not (dealt.candidates == dealt.sender.reshape(2000, -1)[:, :1]).any()
    assert not dealt.info["correct"].all(axis=1).any()


@pytest.mark.parametrize(
    "game",
    [rg.Game(sender="photo", match="other_instance", distractors="batch"), samplers.Pools(OTHER)],
)
def test_in_a_pool_the_senders_own_image_is_right(game):
    loader = rg.GameLoader(catalog_of(make_table([[0] * 4] * 3)), game, 3, games=300, device="cpu")
    infos = [batch.info for batch in loader]
    own = [
        info["correct"][info["candidate_index"] == info["sender_index"][:, None]] for info in infos
    ]
    assert any(map(len, own))
    assert all(marks.all() for marks in own)


def test_other_instance_needs_room_beside_the_senders_own():
    with pytest.raises(rg.OptionError, match="needs 5 instances"):
        deal(make_table([[1, 1]] * 2), rg.Game(4, match="other_instance", distractors="any"), 1)
