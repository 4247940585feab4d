"""Small games on 2,048 floats an item, against `index_select` into reused buffers."""

from collections.abc import Iterator
from itertools import cycle, islice

import torch

import refgame as rg

from ..timing.measure import Figure, race, speedup
from ..timing.workload import ENDLESS, Setting, Trainer

# 400 MB, which is far beyond the CPU's cache.
_ITEMS, _WIDTH = 50_000, 2048
_GAMES = {
    "32 games of K = 2 on features": (32, rg.Game(2, distractors="any")),
    "a pool of 1,024 on features": (1024, rg.Game(distractors="batch")),
}


def run(setting: Setting) -> Iterator[Figure]:
    torch.manual_seed(0)
    vectors = torch.rand(setting.scaled(_ITEMS), _WIDTH)
    catalog, on_device = rg.Catalog.from_arrays(vectors), vectors.to(setting.device)
    for name, (size, game) in _GAMES.items():
        loader = rg.GameLoader(catalog, game, size, device=setting.device, games=ENDLESS)
        ours = Trainer(iter(loader))
        theirs = _index_select(on_device, loader)
        times = race({"ours": ours, "theirs": theirs}, 3 * setting.rounds)
        assert torch.equal(ours.batch.sender, on_device[ours.batch.info["sender_index"]])
        assert torch.equal(
            ours.batch.candidates[-1], on_device[ours.batch.info["candidate_index"][-1]]
        )
        yield speedup(f"{name} / index_select", times["ours"], times["theirs"])


def _index_select(vectors: torch.Tensor, loader: rg.GameLoader) -> Trainer:
    """Its games are drawn beforehand, and enough of them that it too must read from memory."""
    first = loader.batch(0)
    buffers = [images.flatten(0, -2).clone() for images in (first.sender, first.candidates)]
    steps = max(2, 2 * len(vectors) // sum(map(len, buffers)))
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
