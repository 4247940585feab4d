"""Batches from decoded rows, against the memory's limit and a cached tensor."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import torch

import refgame as rg

from .measure import Figure, duration, race, rate, speedup
from .workload import (
    BATCH_SIZE,
    SIZE,
    Setting,
    Trainer,
    check_pixels,
    fill_limit,
    read_with_opencv,
    warmed,
)

_NORMALIZED = rg.Pixels.opencv(SIZE, max_value=1, mean=(0.41, 0.46, 0.49), std=(0.22, 0.22, 0.23))
_ITEMS_IN_1_GB = 10**9 // (3 * SIZE * SIZE) + 1


def run(setting: Setting) -> Iterator[Figure]:
    catalog, large_root = setting.open(), setting.enlarged(_ITEMS_IN_1_GB)
    large = setting.open(large_root, memory="2GB")
    ours = {
        "sketch-64": warmed(setting, catalog),
        "with mean and std": warmed(setting, catalog, pixels=_NORMALIZED),
        "from a 1 GB store": warmed(setting, large),
    }
    batch = setting.loader(catalog).batch(0)
    others = {
        "fill_": fill_limit(batch),
        "fill_ on one buffer": fill_limit(batch, sets=1),
        "cached tensor": _cached_tensor(setting, catalog),
        "8 px": warmed(setting, catalog, pixels=rg.Pixels.opencv(8)),
    }
    times = race(ours | others, setting.rounds)
    check_pixels(ours["sketch-64"].batch, setting.root, catalog)
    check_pixels(ours["from a 1 GB store"].batch, large_root, large)
    check_pixels(others["cached tensor"].batch, setting.root, catalog)

    for name in ("sketch-64", "fill_", "cached tensor"):
        yield rate(name, times[name], BATCH_SIZE)
    for name in ours:
        yield speedup(f"{name} / fill_", times[name], times["fill_"])
    for name in ("fill_ on one buffer", "cached tensor"):
        yield speedup(f"sketch-64 / {name}", times["sketch-64"], times[name])
    yield duration("the loader's own cost for a batch (8 px)", times["8 px"], "µs")


def _cached_tensor(setting: Setting, catalog: rg.Catalog) -> Trainer:
    """Everything decoded in one tensor, and `t[idx].float()`. Its games are drawn beforehand."""
    images = np.stack([read_with_opencv(setting.root / key) for key in catalog.keys])
    cache = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous().to(setting.device)
    games = [(b.target, b.info) for b in setting.loader(catalog, games=20 * BATCH_SIZE)]
    return Trainer(
        rg.Batch(
            cache[info["sender_index"]].float(),
            target,
            cache[info["candidate_index"]].float(),
            info,
        )
        for target, info in cycle(games)
    )
