"""Ratios with a floor each, for where there is no commit to compare with."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import torch

import refgame as rg
from refgame._runtime import buffers

from ..peers.decoded import decoded
from ..peers.script import Script
from ..timing.limits import fill_limit
from ..timing.measure import Figure, race, speedup
from ..timing.workload import PIXELS, WITH_JITTER, Setting, check_pixels, warmed

# About half of each usual median, since a shared machine's noise takes up to a third.
FLOORS = {
    "float32 / fill_": 0.5,
    "float16, normalised / fill_ of float32": 0.7,
    "from the disk cache / fill_": 0.4,
    "augmented / fill_": 0.07,
    "8 px / fill_": 7.0,
    "a first epoch / a bare OpenCV pool": 0.2,
    "a second run's epoch / a bare OpenCV pool": 1.0,
}


def measure(setting: Setting, options: dict[str, Any]) -> Iterator[Figure]:
    cached = {"cache_dir": setting.scratch / "cache"} | options
    in_memory = setting.open(**options)
    list(setting.loader(setting.open(**cached)))
    on_disk = setting.open(None, **cached | {"memory": 0})
    halves = replace(PIXELS, dtype=torch.float16, max_value=1, mean=0.4, std=0.3)
    trainers = {
        "float32 / fill_": warmed(setting, in_memory),
        "float16, normalised / fill_ of float32": warmed(setting, in_memory, pixels=halves),
        "from the disk cache / fill_": warmed(setting, on_disk),
        "augmented / fill_": warmed(
            setting, in_memory, pixels=replace(PIXELS, augment=WITH_JITTER)
        ),
        "8 px / fill_": warmed(setting, in_memory, pixels=rg.Pixels.opencv(8)),
    }
    times = race(trainers | {"": fill_limit(setting.loader(in_memory).batch(0))}, setting.rounds)
    for name in ("float32 / fill_", "from the disk cache / fill_"):
        check_pixels(trainers[name].batch, setting.root, in_memory)
    yield from (speedup(name, times[name], times[""]) for name in trainers)

    def epoch(opening: Callable[[], dict[str, Any]]) -> Callable[[], object]:
        pixels = replace(PIXELS, dtype=torch.uint8)
        return lambda: sum(1 for _ in setting.loader(setting.open(**opening()), pixels=pixels))

    new_folders = (setting.scratch / f"cache-{number}" for number in count())
    epochs = {
        "a first epoch / a bare OpenCV pool": epoch(
            lambda: {"cache_dir": next(new_folders)} | options
        ),
        "a second run's epoch / a bare OpenCV pool": epoch(lambda: cached),
    }
    script = Script.of(setting.root, setting.loader(in_memory))
    times = race(epochs | {"": lambda: decoded(script)}, setting.rounds, seconds=0)
    yield from (speedup(name, times[name], times[""]) for name in epochs)


def below_their_floors(setting: Setting, without: str | None) -> list[str]:
    if without == "reuse":
        buffers._SMALLEST_LEASE = sys.maxsize
    options = {"memory": 0, "cache_dir": None} if without == "cache" else {}
    failing = set(FLOORS)
    # A burst of noise passes, and a regression fails twice.
    for attempt in ("first", "second"):
        for figure in measure(replace(setting, scratch=setting.scratch / attempt), options):
            is_fine = figure.median >= FLOORS[figure.name]
            if is_fine:
                failing.discard(figure.name)
            print(f"{figure}, floor {FLOORS[figure.name]}{'' if is_fine else ': TOO SLOW'}")
        if not failing:
            break
    return sorted(failing)
