"""How long a first epoch of sketch-64 holds the GIL, which no number of cores can make up for.

A first run decodes, and a second finds its rows in the disk cache. It needs Linux and a C compiler.
"""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from .measure import Figure
from .workload import Setting

_COLD_ITEMS = 6400
_KEPT_ITEMS = 20_000


class Cost(NamedTuple):
    """Of one image, over all threads. Times are in µs of CPU time."""

    held: float
    drops: float
    cpu: float


def run(setting: Setting) -> Iterator[Figure]:
    if sys.platform != "linux" or not shutil.which("cc"):
        return
    clock = setting.scratch / "gil_clock.so"
    source = Path(__file__).with_name("gil_clock.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", clock, "-ldl"], check=True)
    cache = setting.scratch / "gil-cache"
    cold = []
    for _ in range(min(setting.rounds, 3)):
        cold.append(cost_of(setting.enlarged(_COLD_ITEMS), cache, clock))
        shutil.rmtree(cache)
    yield from _figures("a cold image", cold)

    root = setting.enlarged(_KEPT_ITEMS)
    cost_of(root, cache, clock)
    yield from _figures("a kept row", [cost_of(root, cache, clock) for _ in range(setting.rounds)])
    shutil.rmtree(cache)


def cost_of(root: Path, cache: Path, clock: Path) -> Cost:
    command = [sys.executable, "-m", "benchmarks.gil", str(root), str(cache)]
    output = subprocess.check_output(command, env=os.environ | {"LD_PRELOAD": str(clock)})
    return Cost(*json.loads(output))


def _figures(name: str, costs: list[Cost]) -> Iterator[Figure]:
    yield Figure(f"{name}: the GIL is held for", [cost.held for cost in costs], "µs")
    yield Figure(f"{name}: it is handed over", [cost.drops for cost in costs], "times")
    shares = [cost.held / cost.cpu for cost in costs]
    yield Figure(f"{name}: its share of the CPU time", [100 * share for share in shares], "%")
    cores = [1 / share for share in shares]
    yield Figure(f"{name}: by arithmetic, it is the limit from", cores, "cores")


def _play(root: Path, cache: Path) -> Cost:
    setting = Setting(root, cache, torch.device("cpu"), rounds=1)
    with setting.loader(setting.open(cache_dir=cache)) as loader:
        loader.batch(0)  # It imports and compiles.
    loader = setting.loader(setting.open(cache_dir=cache))
    images = len(loader.catalog)

    clock = ctypes.CDLL(os.environ["LD_PRELOAD"])
    clock.learn_drop()
    ctypes.PyDLL(os.environ["LD_PRELOAD"]).learn_take()
    began = time.process_time()
    for _ in loader:
        pass
    cpu = (time.process_time() - began) * 1e6
    held_ns, drops = (ctypes.c_long.in_dll(clock, name).value for name in ("held_ns", "drops"))
    assert drops, "the clock cannot see this Python's GIL"
    return Cost(held_ns / 1e3 / images, drops / images, cpu / images)


if __name__ == "__main__":
    print(json.dumps(_play(*map(Path, sys.argv[1:]))))
