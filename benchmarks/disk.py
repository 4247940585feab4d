"""The disk cache: a second run's start, and a data set ten times the memory budget."""

import time
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

from refgame._cli.main import main

from .measure import Figure, duration, in_new_process, race, speedup
from .processes import private_bytes
from .workload import SIZE, Setting, check_pixels, warmed

_ITEMS = 30_000
_DECODED_BYTES = _ITEMS * 3 * SIZE * SIZE


def run(setting: Setting) -> Iterator[Figure]:
    root = setting.enlarged(_ITEMS)
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        command = [
            "cache",
            "build",
            str(root),
            f"--pixels=opencv:{SIZE}",
            f"--device={setting.device}",
        ]
        assert main(command) == 0
    seconds = [in_new_process(_first_batch, setting, root) for _ in range(3)]
    yield duration(f"a second run on {_ITEMS:,} images: open to first batch", seconds, "s")

    for name, cache_dir in (("with", ...), ("without", None)):
        above = in_new_process(_bytes_above_budget, setting, root, cache_dir)
        yield Figure(
            f"private memory above a tenth's budget, {name} the cache", [above / 1e6], "MB"
        )

    tenth = setting.open(root, memory=_DECODED_BYTES // 10, cache_dir=...)
    in_memory = warmed(setting, setting.open(root, memory=_DECODED_BYTES))
    on_disk = warmed(setting, tenth)
    times = race({"memory": in_memory, "disk": on_disk}, setting.rounds)
    check_pixels(on_disk.batch, root, tenth)
    yield speedup("a tenth's budget / all in memory", times["disk"], times["memory"])


def _first_batch(setting: Setting, root: Path) -> float:
    began = time.perf_counter()
    loader = setting.loader(setting.open(root, cache_dir=...))
    next(iter(loader))
    seconds = time.perf_counter() - began
    assert loader.stats.decoded == 0
    return seconds


def _bytes_above_budget(setting: Setting, root: Path, cache_dir: object) -> int:
    before, budget = private_bytes(), _DECODED_BYTES // 10
    catalog = setting.open(root, memory=budget, cache_dir=cache_dir)
    return max(private_bytes() for _ in setting.loader(catalog, games=10_000)) - before - budget
