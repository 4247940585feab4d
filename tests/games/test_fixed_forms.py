"""Fixed games hold all that a sampler can deal, and can be shuffled and restricted."""

import numpy as np
import pytest
import torch

import refgame as rg
from refgame import FixedGames, samplers
from support.games import CATALOG, LABELS
from support.helpers import assert_same_batches

LINEUPS = [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
POOLS = FixedGames.sample(CATALOG, samplers.Pools(rg.Game(2)), 40)


def through_a_file(games, tmp_path, catalog=CATALOG):
    games.write(tmp_path / "games.csv")
    return FixedGames.read(tmp_path / "games.csv", catalog)


def records(game, catalog=CATALOG, epoch=0, **options):
    games = rg.GameDataset(catalog, game, images=None, **options)
    games.set_epoch(epoch)
    return games[:]


@pytest.mark.parametrize(
    "sampler",
    [
        samplers.SenderSeesAll(rg.Game(3)),
        samplers.SeveralTargets(rg.Game(4), 2, shared=False),
        samplers.Rounds(rg.Game(3), 3),
        samplers.Pools(rg.Game(3), per_batch=2),
    ],
)
def test_a_samplers_games_are_frozen_whole(sampler, tmp_path):
    seed = samplers.Dice.seeded(0).fork("fixed games").bits.item()
    fixed = through_a_file(FixedGames.sample(CATALOG, sampler, 12), tmp_path)
    assert records(fixed) == records(sampler, seed=seed, games=12)


@pytest.mark.parametrize("pixels", [rg.Pixels(8), rg.Pixels(8, augment=rg.Augment(flip=0.5))])
def test_games_need_no_senders_image(catalog, pixels, tmp_path):
    blind = through_a_file(
        FixedGames.from_arrays(catalog, None, LINEUPS, [0, 1, 2]), tmp_path, catalog
    )
    usual = FixedGames.from_arrays(catalog, [0, 4, 8], LINEUPS, [0, 1, 2])
    loaders = (rg.GameLoader(catalog, games, 2, pixels=pixels) for games in (blind, usual))
    for batch, expected in zip(*loaders, strict=True):
        assert batch.sender.shape == (len(batch.target), 0, 3, 8, 8)
        assert torch.equal(batch.candidates, expected.candidates)
    record = rg.GameDataset(catalog, blind)[1]
    assert (record["sender"], record["sender_key"], len(record["candidates"])) == ([], [], 3)
    assert len(records(samplers.Rounds(blind, 3), catalog)) == 9


def test_lists_of_texts_stay_lists_and_texts_stay_texts(tmp_path):
    said = [["=1", 'a "b",\n%41', "é;@.jpg"], [], ["[1]"]]
    quoted = ['["a"]', "[]", '["b"]']
    games = FixedGames.from_arrays(CATALOG, None, LINEUPS, [0, 1, 2], said=said, quoted=quoted)
    games = through_a_file(games, tmp_path)
    info = rg.GameLoader(CATALOG, games, 3).batch(0).info
    assert (info["said"], info["quoted"]) == (said, quoted)
    assert [record["said"] for record in records(samplers.Repeat(games, 1))] == said
    frozen = through_a_file(FixedGames.sample(CATALOG, games, 3), tmp_path)
    assert [record["said"] for record in records(frozen)] == said


def test_an_older_files_cells_mean_what_they_did(tmp_path):
    a, b = CATALOG.keys[:2]
    lines = ["sender,target,candidate_0,candidate_1,sender_0", f'{a},0,{a},{b},"[""x""]"']
    (tmp_path / "old.csv").write_text("\n".join(["# refgame fixed games - version 3", *lines]))
    old = FixedGames.read(tmp_path / "old.csv", CATALOG)
    for games in (old, through_a_file(old, tmp_path)):
        assert games.columns["sender_0"].tolist() == ['["x"]']


def test_empty_places_come_last_and_are_marked(tmp_path):
    lineups = [[0, 1, -1], [3, 4, 5]]
    games = through_a_file(FixedGames.from_arrays(CATALOG, lineups, lineups, [0, 2]), tmp_path)
    dealt = games.deal(CATALOG, 0, 0, np.arange(2))
    assert dealt.sender.tolist() == dealt.candidates.tolist() == lineups
    assert dealt.info["shown"].tolist() == [[True, True, False], [True] * 3]
    for lineup, target in (([0, -1, 1], 0), ([0, 1, -1], 2)):
        with pytest.raises(rg.OptionError, match="empty place"):
            FixedGames.from_arrays(CATALOG, [0], [lineup], [target])


@pytest.mark.parametrize("games", [FixedGames.sample(CATALOG, rg.Game(3), 40), POOLS])
def test_shuffled_games_are_the_same_games_with_the_same_captions(games):
    catalog = CATALOG.with_columns(text=[[str(n) for n in range(50)]] * len(CATALOG))
    in_order = records(games, catalog, columns=["text"])
    orders = set()
    for epoch in range(3):
        shuffled = records(games.shuffled(), catalog, epoch, columns=["text"])
        order = [record.pop("copy_of") for record in shuffled]
        assert sorted(order) == list(range(40))
        assert shuffled == [in_order[number] for number in order]
        orders.add(tuple(order))
    assert len(orders) == 3

    first, second = (rg.GameLoader(CATALOG, games.shuffled(), 2) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same_batches(list(batches), list(second))


@pytest.mark.parametrize(
    "games", [FixedGames.sample(CATALOG, samplers.Rounds(rg.Game(2), 2), 40), POOLS]
)
def test_a_split_keeps_the_games_that_lie_wholly_in_it(games, tmp_path):
    def named(game, catalog):
        names = ("sender_key", "candidate_keys", "target", "context")
        return [[record.get(name) for name in names] for record in records(game, catalog)]

    part = CATALOG.select(LABELS < 7)
    inside = [game for game in named(games, CATALOG) if set(game[1]) <= set(part.keys)]
    assert 0 < len(inside) < 40
    assert named(through_a_file(games.restricted_to(part), tmp_path, part), part) == inside
    with pytest.raises(rg.DataError, match="none of the sampled games"):
        games.restricted_to(CATALOG.select(LABELS == 0))
