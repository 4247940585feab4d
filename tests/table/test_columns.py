"""Columns that a user adds, and how they reach a batch."""

import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch

from refgame import Catalog, Deal, Game, GameLoader, OptionError

N = 24
KEYS = [f"dir/{i}.png" for i in range(N)]
PLAIN = Catalog.from_arrays(np.arange(N * 2.0).reshape(N, 2), np.arange(N) % 6, keys=KEYS)
BOXES = np.arange(N * 6, dtype=np.int16).reshape(N, 2, 3)
NAMES = [f"name {i}\0" for i in range(N)]
CAPTIONS = [tuple(f"{i} {n}" for n in range(i % 4)) for i in range(N)]
CATALOG = PLAIN.with_columns(
    box=torch.from_numpy(BOXES),
    name=NAMES,
    caption={f"./{key}": list(own) for key, own in reversed(list(zip(KEYS, CAPTIONS, strict=True)))}
    | {"other.png": ["x"]},
)
ALL = ["box", "name", "caption"]


class TwoSenders:
    def __init__(self, **info):
        self.info = info

    def deal(self, catalog, seed, epoch, numbers):
        items = (numbers[:, None] + np.arange(3)) % N
        info = {name: [make(n) for n in numbers] for name, make in self.info.items()}
        return Deal(items[:, :2], items, numbers * 0, info)


def test_columns_follow_their_items_into_parts_and_pickles():
    assert not PLAIN.columns
    assert list(CATALOG.columns) == ALL
    part = CATALOG.split(classes=3)[1].select([1, 4, 5, 9])
    part = part.with_columns(late=[0.5, 1, 2, 3]).select([0, 2, 3])
    items = CATALOG.index_of(part)
    for one in (part, pickle.loads(pickle.dumps(part))):
        assert one.columns["box"].dtype == np.int16
        assert np.array_equal(one.columns["box"], BOXES[items])
        assert list(one.columns["name"]) == [NAMES[i] for i in items]
        assert list(one.columns["caption"]) == [CAPTIONS[i] for i in items]
        assert list(one.columns["late"]) == [0.5, 2, 3]


def test_a_column_cannot_change_later():
    values = np.arange(N).astype(">i4")
    column = PLAIN.with_columns(x=values).columns["x"]
    values[:] = 0
    assert column.tolist() == list(range(N))
    assert column.dtype.isnative
    assert not column.flags.writeable


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (range(N - 1), "23 values for 24 items"),
        ("x" * N, "a value for each item; got str"),
        (3, "a value for each item"),
        (dict.fromkeys(KEYS[1:], 1), "no value for 'dir/0.png'"),
        ({f"{i}.png": 1 for i in range(N)}, "Its keys are '0.png'"),
        ({f"{start}{key}": 1 for key in KEYS for start in ("./", "/")}, "two values"),
        ([1] * (N - 1) + [None], "None for item 'dir/23.png'"),
        (["a"] * (N - 1) + [float("nan")], "'dir/23.png' has nan"),
        ([[1]] * (N - 1) + [[1, 2]], r"'dir/23.png' has \[2\]"),
        ([0.5] * (N - 1) + [2**53 + 1], "would round"),
        (np.ma.masked_equal(range(N), 3), "masked values"),
        ([{}] * N, "numbers of one shape, or texts"),
    ],
)
def test_bad_values_are_refused(given, message):
    with pytest.raises(OptionError, match=message):
        PLAIN.with_columns(x=given)


@pytest.mark.parametrize("game", [Game(3), Game(distractors="batch"), TwoSenders()])
def test_a_batch_has_the_values_of_its_items(game):
    plain = GameLoader(PLAIN, game, 5, seed=3)
    loader = pickle.loads(pickle.dumps(GameLoader(CATALOG, game, 5, seed=3, columns=ALL)))
    for without, batch in zip(plain, loader, strict=True):
        assert all(map(torch.equal, without[:3], batch[:3]))
        info = batch.to("cpu").info
        for player in ("sender", "candidate"):
            items = info[f"{player}_index"].numpy()
            assert torch.equal(info[f"{player}_box"], torch.from_numpy(BOXES[items]))
            assert info[f"{player}_name"] == np.array(NAMES, object)[items].tolist()
            drawn = np.array(info[f"{player}_caption"])
            assert drawn.shape == items.shape
            for item, text in zip(items.flat, drawn.flat, strict=True):
                assert text in (CAPTIONS[item] or [""])


@pytest.mark.parametrize("game", [Game(3), Game(distractors="batch")])
def test_a_game_draws_its_texts_whatever_the_batch_size_and_ranks(game):
    def texts(size, ranks, epoch=0):
        options = {"columns": ["caption"], "games": 960, "world_size": ranks}
        loaders = [GameLoader(CATALOG, game, size, rank=r, **options) for r in range(ranks)]
        drawn = Counter()
        for step in range(len(loaders[0])):
            for _, target, _, info in (loader.batch(step, epoch=epoch) for loader in loaders):
                for n, at in enumerate(target):
                    seen = info["candidate_caption"]
                    right = seen[at] if game.distractors == "batch" else seen[n][at]
                    drawn[info["sender_caption"][n], right] += 1
        return drawn

    assert texts(96, 1) == texts(20, 3) != texts(96, 1, epoch=1)
    assert {first for first, _ in texts(96, 1)} == {"", *(t for own in CAPTIONS for t in own)}


def test_numbers_reach_an_accelerator(rehearsal):
    for batch in list(rehearsal.adopt(GameLoader(CATALOG, Game(3), 5, columns=ALL))):
        items = batch.info["candidate_index"].cpu()
        assert np.array_equal(batch.info["candidate_box"].cpu(), BOXES[items])


def test_a_sampler_may_give_texts():
    batch = GameLoader(PLAIN, TwoSenders(said=lambda n: f"game {n}\0"), 2).batch(1)
    assert batch.info["said"] == ["game 2\0", "game 3\0"]


@pytest.mark.parametrize(
    ("game", "columns", "message"),
    [
        (Game(), ["index"], "info has its own sender_index"),
        (Game(), "name", "a list of names"),
        (Game(), ["nam"], "^there is no column 'nam'; there are 'box'"),
        (TwoSenders(sender_name=int), ["name"], "would set 'sender_name'"),
    ],
)
def test_bad_names_are_refused(game, columns, message):
    with pytest.raises(OptionError, match=message):
        GameLoader(CATALOG.with_columns(index=range(N)), game, 2, columns=columns)


def test_a_wide_column_is_looked_up_for_one_batch_at_a_time():
    catalog = PLAIN.with_columns(wide=np.zeros((N, 50_000), np.uint8))
    loader = GameLoader(catalog, Game(3), 4, games=4000, columns=["wide"])
    loader.batch(0)
    tracemalloc.start()
    try:
        size = next(iter(loader)).info["candidate_wide"].nbytes
        assert size < tracemalloc.get_traced_memory()[1] < 10 * size
    finally:
        tracemalloc.stop()
