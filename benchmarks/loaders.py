"""Every loader on the same games of sketch-64: warm, cold, on a second run, and its memory."""

import importlib
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import refgame as rg

from .measure import Figure, duration, in_new_process, race_prefetchers, rate, speedup
from .peers import Script, installed
from .peers.decoded import cached_tensor, ffcv
from .peers.decoding import PEERS, naive
from .workload import BATCH_SIZE, ENDLESS, Setting, Trainer, check_pixels, fill_limit, second_run

_MODULES = {"the naive loop": "cv2", **{name: module for name, (module, _) in PEERS.items()}}
_MODULES |= {"a cached tensor": "torch", "FFCV": "ffcv"}
_OURS = ("refgame", "refgame, no disk cache")
_WITH_A_DISK_CACHE = ("refgame", "FFCV")
_START = """
import sys, time, torch
began = time.perf_counter()
import refgame as rg
catalog = rg.Catalog.open(sys.argv[1])
next(iter(rg.GameLoader(catalog, rg.Game(3), 64, pixels=rg.Pixels.opencv(128), device=sys.argv[2])))
print(time.perf_counter() - began)
"""


class Run(NamedTuple):
    first_batch: float
    epoch: float
    peak_bytes: int


def run(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open()
    steps = math.ceil(setting.loader(catalog).games / BATCH_SIZE)
    script = Script.of(
        setting, setting.root, setting.loader(catalog, games=max(100, steps) * BATCH_SIZE)
    )
    peers = [name for name, module in _MODULES.items() if installed(module)]
    if absent := _MODULES.keys() - peers:
        print(f"  not installed: {', '.join(sorted(absent))}")

    runs: dict[str, list[Run]] = {}
    for _ in range(min(setting.rounds, 5)):
        for name in (*_OURS, *peers):
            with tempfile.TemporaryDirectory(dir=setting.scratch) as cache:
                for kind in ("cold", "second run")[: 1 + (name in _WITH_A_DISK_CACHE)]:
                    done = in_new_process(_one_run, name, setting, script, steps, Path(cache))
                    runs.setdefault(f"{name}: {kind}", []).append(done)
    for name, done_runs in runs.items():
        yield rate(name, [done.epoch for done in done_runs], steps * BATCH_SIZE)
        yield duration(f"{name}, first batch", [done.first_batch for done in done_runs], "s")
        yield Figure(f"{name}, peak memory", [done.peak_bytes / 1e6 for done in done_runs], "MB")
    yield duration(
        "refgame: second run, from `import torch` to the first batch", _starts(setting), "s"
    )
    cold = {name: [done.epoch for done in runs[f"{name}: cold"]] for name in (*_OURS, *peers)}
    best = min(peers, key=lambda name: sorted(cold[name])[len(cold[name]) // 2])
    for name in _OURS:
        yield speedup(f"cold, {name} / the best peer, {best}", cold[name], cold[best])

    trainers = {name: Trainer(_batches(name, script, setting.scratch)) for name in peers}
    trainers["refgame"] = second_run(setting)
    limit = fill_limit(setting.loader(catalog).batch(0))
    times = race_prefetchers(
        trainers | {"the limit, fill_": limit}, min(setting.rounds, 5), calls=12
    )
    for name, trainer in trainers.items():
        check_pixels(trainer.batch, setting.root, catalog, tolerance=_tolerance(name, setting))
    for name, seconds in times.items():
        yield rate(f"{name}: warm", seconds, BATCH_SIZE)


def _starts(setting: Setting) -> list[float]:
    command = [sys.executable, "-c", _START, str(setting.root), str(setting.device)]
    return [float(subprocess.check_output(command)) for _ in range(1 + min(setting.rounds, 5))][1:]


def _tolerance(name: str, setting: Setting) -> int:
    return 0 if name != "DALI" else 1 if setting.device.type == "cpu" else 8


def _batches(name: str, script: Script, cache: Path) -> Iterator[rg.Batch]:
    makers: dict[str, Callable[[Script], object]] = {
        name: peer for name, (_, peer) in PEERS.items()
    }
    makers |= {"the naive loop": naive, "a cached tensor": cached_tensor}
    images = ffcv(script, cache) if name == "FFCV" else makers[name](script)
    return script.batches(images)  # type: ignore[arg-type]


def _one_run(name: str, setting: Setting, script: Script, steps: int, cache: Path) -> Run:
    """From nothing but the imports to the end of one epoch."""
    importlib.import_module(_MODULES.get(name, "refgame"))
    before, began = _memory(), time.perf_counter()
    if name in _OURS:
        catalog = setting.open(cache_dir=cache if name in _WITH_A_DISK_CACHE else None)
        batches = iter(setting.loader(catalog, games=ENDLESS))
    else:
        batches = _batches(name, script, cache)
    trainer = Trainer(batches)
    trainer()
    first_batch = time.perf_counter() - began
    for _ in range(steps - 1):
        trainer()
    epoch = time.perf_counter() - began
    # Sampled over further batches, as sampling is slow.
    peak = max(_memory() for _, _ in zip(range(8), batches, strict=False))
    return Run(first_batch, epoch, peak - before)


def _memory() -> int:
    """Of this process and its workers, with shared pages counted once. Linux only."""
    processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    sums = (Path(f"/proc/{process}/smaps_rollup").read_text().split() for process in processes)
    return sum(int(words[words.index("Pss:") + 1]) * 1024 for words in sums)
