"""Catalogs of up to a million items: the scan, its memory, and drawing a batch."""

import gc
import time
from collections.abc import Iterator
from pathlib import Path

import refgame as rg

from .drawing import Drawing
from .measure import Figure, duration, in_new_process, race
from .processes import private_bytes
from .workload import GAME, Setting

_SIZES = (10_000, 100_000, 1_000_000)


def run(setting: Setting) -> Iterator[Figure]:
    for items in _SIZES:
        root = setting.enlarged(items)
        seconds, sizes = zip(*(in_new_process(_scan, root) for _ in range(3)), strict=True)
        yield duration(f"{items:,} items: scan, for each item", [s / items for s in seconds], "µs")
        yield Figure(f"{items:,} items: catalog memory", [size / 1e6 for size in sizes], "MB")
    draws = {f"{n:,} items": Drawing(setting.open(setting.enlarged(n)), GAME) for n in _SIZES}
    for name, times in race(draws, setting.rounds).items():
        yield duration(f"{name}: drawing a batch", [t / draws[name].batches for t in times], "µs")


def _scan(root: Path) -> tuple[float, int]:
    before, began = private_bytes(), time.perf_counter()
    catalog = rg.Catalog.open(root, cache_dir=None)
    seconds = time.perf_counter() - began
    gc.collect()
    assert len(catalog) in _SIZES
    return seconds, private_bytes() - before
