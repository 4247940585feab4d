"""Games on 2,048 floats an item, against `index_select` into reused buffers."""

from collections.abc import Iterator
from itertools import cycle, islice

import torch

import refgame as rg

from .measure import Figure, race, rate, speedup
from .workload import ENDLESS, Setting, Trainer

# 400 MB, which is far beyond the CPU's cache.
_ITEMS, _WIDTH = 50_000, 2048
GAMES = {
    "B = 32, K = 2": (32, rg.Game(2, distractors="any")),
    "a pool of 1,024": (1024, rg.Game(distractors="batch")),
    "B = 128, K = 20": (128, rg.Game(20, distractors="any")),
    "B = K = 256": (256, rg.Game(256, distractors="any")),
}


def run(setting: Setting) -> Iterator[Figure]:
    vectors = torch.rand(_ITEMS, _WIDTH, generator=torch.Generator().manual_seed(0))
    catalog, on_device = rg.Catalog.from_arrays(vectors), vectors.to(setting.device)
    for name, (size, game) in GAMES.items():
        loader = rg.GameLoader(catalog, game, size, device=setting.device, games=ENDLESS)
        ours = Trainer(iter(loader))
        times = race({"ours": ours, "theirs": _index_select(on_device, loader)}, setting.rounds)
        assert torch.equal(ours.batch.sender, on_device[ours.batch.info["sender_index"]])
        assert torch.equal(
            ours.batch.candidates[-1], on_device[ours.batch.info["candidate_index"][-1]]
        )
        yield rate(name, times["ours"], size)
        yield speedup(f"{name} / index_select", times["ours"], times["theirs"])


def _index_select(vectors: torch.Tensor, loader: rg.GameLoader) -> Trainer:
    """Its games are drawn beforehand, and enough of them that it too must read from memory."""
    first = loader.batch(0)
    buffers = [images.flatten(0, -2).clone() for images in (first.sender, first.candidates)]
    steps = max(2, 2 * _ITEMS // sum(map(len, buffers)))
    games = [
        [batch.info[name].flatten() for name in ("sender_index", "candidate_index")]
        for batch in islice(loader, steps)
    ]
    return Trainer(
        [
            torch.index_select(vectors, 0, items, out=out)
            for items, out in zip(game, buffers, strict=True)
        ]
        for game in cycle(games)
    )
