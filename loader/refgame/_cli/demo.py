"""Draw a small data set, play games on it, and compare the speed with a naive loop's."""

import argparse
import random
import time
from collections.abc import Callable
from pathlib import Path

import torch

from .._games.game import Game
from .._loader.catalog import Catalog
from .._loader.loader import GameLoader
from .._pixels import Pixels
from .demo_set.draw import draw_demo_set
from .demo_set.naive import naive_batch
from .preview import save_sheet

_BATCH_SIZE, _CANDIDATES, _SIZE = 64, 3, 128
_SECONDS = 1.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--out", type=Path, default="refgame-demo", help="a folder; default: %(default)s"
    )


def run(options: argparse.Namespace) -> int:
    root = options.out / "data"
    print(f"Drawing the demo set in {root} ...", flush=True)
    catalog = Catalog.open(draw_demo_set(root))
    game, chance = Game(_CANDIDATES), random.Random(0)
    with GameLoader(
        catalog, game, _BATCH_SIZE, pixels=Pixels.opencv(_SIZE), games=_BATCH_SIZE * 10**6
    ) as loader:
        device, batches = loader.device, iter(loader)
        print(f"{catalog}\n")
        print(
            f"Batches of {_BATCH_SIZE} games, each a sketch and {_CANDIDATES} photos, on {device}:"
        )

        def naive() -> list[torch.Tensor]:
            batch = naive_batch(root, chance, _BATCH_SIZE, _CANDIDATES, _SIZE)
            return [tensor.to(device) for tensor in batch]

        slow = _games_per_second(naive, device)
        print(f"  glob and decode on every batch {slow:>12,.0f} games/s", flush=True)
        while loader.stats.decoded < len(catalog) and loader.stats.batches < 100:
            next(batches)
        fast = _games_per_second(batches.__next__, device)
        print(f"  refgame, once decoded          {fast:>12,.0f} games/s ({fast / slow:,.0f}x)\n")
    save_sheet(catalog, Game(4), options.out / "games.png", games=8, size=_SIZE, seed=0)
    return 0


def _games_per_second(next_batch: Callable[[], object], device: torch.device) -> float:
    batches, began = 0, time.perf_counter()
    while time.perf_counter() - began < _SECONDS:
        next_batch()
        batches += 1
    torch.zeros(1, device=device).item()  # Reading a value waits for the work queued before it.
    return batches * _BATCH_SIZE / (time.perf_counter() - began)
