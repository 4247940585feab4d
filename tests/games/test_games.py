import numpy as np
import pytest
from hypothesis import given, reject, settings, strategies as st

import refgame as rg
from refgame._games.dealer import GameDealer
from support.games import DISTRACTORS, EVEN, MATCHES, all_distinct, deal
from support.helpers import make_table


@pytest.mark.filterwarnings("ignore:never senders")
@settings(max_examples=400)
@given(
    sketches=st.lists(st.lists(st.integers(0, 4), min_size=2, max_size=7), min_size=2, max_size=8),
    size=st.integers(2, 5),
    views=st.tuples(*[st.sampled_from(["photo", "sketch", None])] * 2),
    match=st.sampled_from(MATCHES),
    distractors=st.sampled_from(DISTRACTORS),
    draw=st.sampled_from([None, "epoch", "class", "each_class"]),
    seed=st.integers(0, 2**64 - 1),
)
def test_every_game_follows_its_rules(sketches, size, views, match, distractors, draw, seed):
    table, count = make_table(sketches), 60
    rules = {"match": match, "distractors": distractors, "draw": draw}
    try:
        game = rg.Game(size, sender=views[0], receiver=views[1], **rules)
        sender, candidates, target, info = deal(table, game, count, seed)
    except rg.OptionError:
        reject()
    for view, items in zip(views, (sender, candidates), strict=True):
        assert np.isin(
            items, table.items(view or ("sketch" if table.views.any() else "photo"))
        ).all()
    if distractors == "batch":
        assert sorted(target) == list(range(count))
        candidates = np.tile(candidates, (count, 1))
    else:
        assert candidates.shape == (count, size)
        assert all_distinct(table.instances[candidates])

    same_class = table.labels[candidates] == table.labels[sender, None]
    same_thing = table.instances[candidates] == table.instances[sender, None]
    right = {
        "instance": same_thing,
        "class": same_class,
        "other_instance": same_class,
    }
    is_target = np.arange(candidates.shape[1]) == target[:, None]
    assert right[match][is_target].all()
    if match == "other_instance":
        assert not same_thing[is_target].any()
        assert distractors == "batch" or not (same_thing.any() or same_class.all(axis=1).any())
    assert np.array_equal(right[match], info.get("correct", is_target))
    if distractors == "classes":
        assert all_distinct(table.labels[candidates])
    elif distractors == "other_class":
        assert np.array_equal(same_class, is_target)
    elif distractors == "same_class":
        assert same_class.all()


@pytest.mark.parametrize("distractors", DISTRACTORS[:-1])
def test_a_game_depends_only_on_its_number(distractors):
    dealer = GameDealer(EVEN, rg.Game(4, distractors=distractors), 3, 100)
    together = dealer.deal(2, np.arange(100).reshape(4, 25))
    for number in (0, 31, 99):
        alone = dealer.deal(2, np.array([[number]]))
        for one, many in zip(alone[:3], together[:3], strict=True):
            assert np.array_equal(one[0, 0], many[divmod(number, 25)])


def test_seed_and_epoch_are_mixed_and_not_added():
    game = rg.Game(draw="class")
    runs = [
        deal(EVEN, game, 50, seed, epoch)[1].tobytes() for seed in range(4) for epoch in range(4)
    ]
    assert len(set(runs)) == 16


@pytest.mark.parametrize("senders", [2, 48, 4097, 10_000])
def test_senders_run_through_shuffles_across_epochs(senders):
    table, games = make_table([[0] * senders]), senders * 2 // 3 + 1
    game = rg.Game(2, distractors="any")
    run = np.concatenate([deal(table, game, games, 0, epoch, games)[0] for epoch in range(3)])
    first, second = run[:senders], run[senders : 2 * senders]
    assert sorted(first) == sorted(second) == list(range(senders))
    assert senders == 2 or not np.array_equal(first, second)


@pytest.mark.parametrize("distractors", ["classes", "any", "other_class"])
def test_the_largest_possible_game_can_be_dealt(distractors):
    size = {"classes": 6, "any": 24, "other_class": 21}[distractors]
    assert all_distinct(deal(EVEN, rg.Game(size, distractors=distractors), 50)[1])


def test_senders_without_a_possible_target_are_named():
    table = make_table([[1, 0], [1]])
    with pytest.warns(rg.RefgameWarning, match="never senders.*'0/1-0'"):
        assert GameDealer(table, rg.Game(2, sender="photo", receiver="sketch"), 0, None).games == 2


@pytest.mark.parametrize(
    ("sketches", "rules", "message"),
    [
        ([[1]] * 3, {}, "need 4 classes, but the catalog has 3"),
        ([[1] * 4, [1] * 3], {"distractors": "same_class"}, "'0001' can show as few as 3"),
        ([[1] * 9, [1] * 2], {"distractors": "other_class"}, "there are 2 outside '0000'"),
        ([[1, 1, 1, 0]], {"distractors": "any"}, "only 3 can be targets"),
        ([[1, 1], [1]], {"match": "other_instance"}, "'0001' can show only one"),
        ([[0]] * 5, {"sender": "sketch"}, "sender='sketch', but the catalog has no item"),
        ([[1] * 9], {"match": "class", "distractors": "any"}, "every candidate right"),
        ([[1] * 9], {"match": "class", "distractors": "same_class"}, "every candidate right"),
        ([[1]], {"candidates": 1}, "candidates must be a whole number of at least 2"),
        ([[1]], {"candidates": 2.0}, "candidates must be"),
        ([[1]], {"match": "same"}, "match must be one of 'instance'"),
    ],
)
def test_impossible_games_are_refused(sketches, rules, message):
    with pytest.raises(rg.OptionError, match=message):
        GameDealer(make_table(sketches), rg.Game(**rules), 0, None)
