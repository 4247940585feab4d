"""How long a first epoch of sketch-64 holds the GIL, which no number of cores can make up for.

A first run decodes, and a second finds its rows in the disk cache. It needs Linux and a C compiler.
"""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from ..timing.measure import Figure
from ..timing.workload import MANY_ITEMS, Setting, play_epoch

_COLD_ITEMS = 6400


class Cost(NamedTuple):
    """Of one image, over all threads. Times are in µs of CPU time."""

    held: float
    cpu: float


def run(setting: Setting) -> Iterator[Figure]:
    if sys.platform != "linux" or not shutil.which("cc"):
        print("  skipped: needs Linux and cc")
        return
    clock = setting.scratch / "gil_clock.so"
    source = Path(__file__).with_name("gil_clock.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", clock, "-ldl"], check=True)
    root = setting.enlarged(setting.scaled(_COLD_ITEMS))
    cold = []
    for _ in range(setting.rounds):
        with tempfile.TemporaryDirectory(dir=setting.scratch) as cache:
            cold.append(_cost_of(root, Path(cache), clock))
    yield from _figures("a cold image", cold)

    root = setting.enlarged(setting.scaled(MANY_ITEMS))
    with setting.loader(setting.open(root, cache_dir=...)) as loader:
        play_epoch(loader)
    shared_cache = Path(os.environ["REFGAME_CACHE_DIR"])
    kept = [_cost_of(root, shared_cache, clock) for _ in range(setting.rounds)]
    yield from _figures("a kept row", kept)


def _cost_of(root: Path, cache: Path, clock: Path) -> Cost:
    command = [sys.executable, "-m", __name__, str(root), str(cache)]
    output = subprocess.check_output(command, env=os.environ | {"LD_PRELOAD": str(clock)})
    return Cost(*json.loads(output))


def _figures(name: str, costs: list[Cost]) -> Iterator[Figure]:
    yield Figure(f"{name}: the GIL is held for", [cost.held for cost in costs], "µs")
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
    play_epoch(loader)
    cpu = (time.process_time() - began) * 1e6
    held_ns, drops = (ctypes.c_long.in_dll(clock, name).value for name in ("held_ns", "drops"))
    assert drops, "the clock cannot see this Python's GIL"
    return Cost(held_ns / 1e3 / images, cpu / images)


if __name__ == "__main__":
    print(json.dumps(_play(*map(Path, sys.argv[1:]))))
