"""What the disk cache costs in a first epoch, and what it gains where memory is short."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..timing.headlines import SKETCH
from ..timing.measure import Figure, in_new_process, race_prefetchers, seconds_per_call, speedup
from ..timing.processes import private_bytes
from ..timing.workload import ENDLESS, SIZE, Setting, Trainer, check_pixels, play_epoch, warmed


def run(setting: Setting) -> Iterator[Figure]:
    root = SKETCH.data(setting)
    yield _first_epochs(setting, root)

    all_rows = len(setting.open(root)) * 3 * SIZE * SIZE
    tenth = all_rows // 10
    catalog = setting.open(root, memory=tenth, cache_dir=...)
    trainers = {
        "RAM": warmed(setting, setting.open(root, memory=all_rows)),
        "disk": warmed(setting, catalog),
    }
    times = race_prefetchers(trainers, 3 * setting.rounds, calls=8)
    check_pixels(trainers["disk"].batch, root, catalog)
    yield speedup("memory for a tenth of the rows / for all", times["disk"], times["RAM"])

    decoding = Trainer(iter(setting.loader(setting.open(root, memory=tenth), games=ENDLESS)))
    times = race_prefetchers({"RAM": trainers["RAM"], "none": decoding}, 1, calls=8)
    check_pixels(decoding.batch, root, catalog)
    yield speedup("the same with no disk cache", times["none"], times["RAM"])

    above = in_new_process(_bytes_above_budget, setting, root, tenth)
    yield Figure("private memory above that budget", [above / 1e6], "MB")


def _first_epochs(setting: Setting, root: Path) -> Figure:
    def first_epoch(cache: str | None) -> None:
        with setting.loader(setting.open(root, cache_dir=cache)) as loader:
            play_epoch(loader)

    with_cache, without = [], []
    for _ in range(setting.rounds):
        with tempfile.TemporaryDirectory(dir=setting.scratch) as cache:
            with_cache.append(seconds_per_call(partial(first_epoch, cache), 0))
        without.append(seconds_per_call(partial(first_epoch, None), 0))
    return speedup("a first epoch with no disk cache / with it", without, with_cache)


def _bytes_above_budget(setting: Setting, root: Path, budget: int) -> int:
    before = private_bytes()
    loader = setting.loader(setting.open(root, memory=budget, cache_dir=...))
    return max(private_bytes() for _ in loader) - before - budget
