"""Draw a small data set, play games on it, and compare the speed with a naive loop's."""

import argparse
import glob
import os
import random
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import torch

from .._games.game import Game
from .._loader.catalog import Catalog
from .._loader.loader import GameLoader
from .._pixels import Pixels
from .demo_set import draw_demo_set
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
    chance = random.Random(0)
    pixels = Pixels.opencv(_SIZE)
    endless = _BATCH_SIZE * 10**6
    with GameLoader(
        catalog, Game(_CANDIDATES), _BATCH_SIZE, pixels=pixels, games=endless
    ) as loader:
        device = loader.device
        batches = iter(loader)
        print(f"{catalog}\n")
        games = f"{_BATCH_SIZE} games, each a sketch and {_CANDIDATES} photos"
        print(f"Batches of {games}, on {device}:")

        def naive() -> list[torch.Tensor]:
            batch = naive_batch(root, chance, _BATCH_SIZE, _CANDIDATES, _SIZE)
            return [tensor.to(device) for tensor in batch]

        slow = _games_per_second(naive, device)
        print(f"  glob and decode on every batch {slow:>12,.0f} games/s", flush=True)
        # The speed of interest is that of later epochs, so the images are decoded first.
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


def naive_batch(
    root: Path, chance: random.Random, batch_size: int, candidates: int, size: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Sketches, targets and photos as they are commonly fed: glob, read and resize each time."""
    classes = sorted(entry.path for entry in os.scandir(root) if entry.is_dir())
    sketches = torch.empty(batch_size, 3, size, size)
    photos = torch.empty(batch_size, candidates, 3, size, size)
    targets = [chance.randrange(candidates) for _ in range(batch_size)]
    for game, target in enumerate(targets):
        for place, folder in enumerate(chance.sample(classes, candidates)):
            path = chance.choice(sorted(glob.glob(f"{glob.escape(folder)}/*_img.jpg")))
            photos[game, place] = _load(path, size)
            if place == target:
                sketches[game] = _load(path.removesuffix("_img.jpg") + "_ske.jpg", size)
    return sketches, torch.tensor(targets), photos


def _load(path: str, size: int) -> torch.Tensor:
    image = cv2.imread(path)
    if image is None:
        raise OSError(f"cannot read {path}")
    return torch.from_numpy(cv2.resize(image, (size, size))).permute(2, 0, 1)
