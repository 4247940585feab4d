"""Decoding a data set for the first time, against a bare OpenCV thread pool."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import refgame as rg
from refgame._system.limits import default_threads

from .measure import Figure, race, rate, speedup
from .workload import SIZE, Setting, read_with_opencv

_ITEMS = 3000


def bare_pool(paths: list[str]) -> None:
    rows = np.empty((len(paths), SIZE, SIZE, 3), np.uint8)

    def keep(item: int) -> None:
        rows[item] = read_with_opencv(paths[item])

    with ThreadPoolExecutor(default_threads()) as pool:
        list(pool.map(keep, range(len(paths))))


def run(setting: Setting) -> Iterator[Figure]:
    root = setting.enlarged(_ITEMS)
    paths = [str(root / key) for key in setting.open(root).keys]

    def first_epoch(pixels: rg.Pixels, **options: object) -> None:
        # In a shared pool of photos, an epoch meets each image in just one batch.
        game = rg.Game(distractors="batch")
        with setting.loader(setting.open(root), game=game, pixels=pixels, **options) as loader:
            for _ in loader:
                pass
            assert loader.stats.decoded == _ITEMS

    times = race(
        {
            "bare OpenCV pool": lambda: bare_pool(paths),
            "first epoch, uint8": lambda: first_epoch(rg.Pixels.opencv(SIZE, dtype=torch.uint8)),
            "first epoch, float32": lambda: first_epoch(rg.Pixels.opencv(SIZE)),
        },
        setting.rounds,
        seconds=0,
    )
    yield rate("bare OpenCV pool", times["bare OpenCV pool"], _ITEMS, "images/s")
    for name in list(times)[1:]:
        yield speedup(f"{name} / bare OpenCV pool", times[name], times["bare OpenCV pool"])
