"""How long a first epoch holds the GIL, which no number of cores can make up for.

py-spy samples a process that plays one epoch of sketch-64. A first run decodes, and a second finds
its rows in the disk cache.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import refgame as rg

from .measure import Figure
from .workload import Setting

_SAMPLES_A_SECOND = 1000
_COLD_ITEMS = 6400
_KEPT_ITEMS = 20_000


def run(setting: Setting) -> Iterator[Figure]:
    spy = shutil.which("py-spy", path=Path(sys.executable).parent)
    if not spy:
        return
    cache = setting.scratch / "gil-cache"
    cold = []
    for _ in range(min(setting.rounds, 3)):
        cold.append(sample(spy, setting.enlarged(_COLD_ITEMS), cache))
        shutil.rmtree(cache)
    yield from _figures("a cold image", cold)

    root = setting.enlarged(_KEPT_ITEMS)
    sample(spy, root, cache)
    yield from _figures("a kept row", [sample(spy, root, cache) for _ in range(setting.rounds)])
    shutil.rmtree(cache)


def sample(spy: str, root: Path, cache: Path) -> tuple[float, float]:
    """The seconds for each image: with the GIL held, and on any core."""
    profile = cache.with_suffix(".profile")
    options = ["--gil", "--nonblocking", f"--rate={_SAMPLES_A_SECOND}", "--format=raw"]
    player = [sys.executable, "-m", "benchmarks.gil", root, cache]
    command: list[object] = [spy, "record", *options, "--output", profile, "--", *player]
    # Its status says nothing: py-spy may fail just because the process has ended.
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=False)
    (result,) = [line for line in done.stdout.splitlines() if line.startswith("played")]
    _, images, cpu_seconds = result.split()

    samples = 0
    for line in profile.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        if "_epoch (" in stack or "_serve (" in stack:  # The trainer's thread, and the helpers.
            samples += int(count)
    return samples / _SAMPLES_A_SECOND / int(images), float(cpu_seconds) / int(images)


def _figures(name: str, rounds: list[tuple[float, float]]) -> Iterator[Figure]:
    yield Figure(f"{name}: the GIL is held for", [held * 1e6 for held, _ in rounds], "µs")
    shares = [held / cpu for held, cpu in rounds]
    yield Figure(f"{name}: that share of its CPU time", [100 * share for share in shares], "%")
    cores = [1 / share for share in shares]
    yield Figure(f"{name}: by arithmetic, the limit from", cores, "cores")


def _epoch(loader: rg.GameLoader) -> None:
    for _ in loader:
        pass


def _play(root: Path, cache: Path) -> None:
    setting = Setting(root, cache, torch.device("cpu"), rounds=1)
    loader = setting.loader(setting.open(cache_dir=cache))
    began = time.process_time()
    _epoch(loader)
    print("played", len(loader.catalog), time.process_time() - began, flush=True)


if __name__ == "__main__":
    _play(*map(Path, sys.argv[1:]))
