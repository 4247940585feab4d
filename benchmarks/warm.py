"""A second run with default options, against the memory's limit and a cached tensor."""

import statistics
import time
from collections.abc import Iterator

import refgame as rg

from .measure import Figure, duration, race, rate, speedup
from .peers import Script
from .peers.decoded import cached_tensor
from .workload import (
    BATCH_SIZE,
    SIZE,
    Setting,
    Trainer,
    check_pixels,
    fill_limit,
    second_run,
    warmed,
)

_NORMALIZED = rg.Pixels.opencv(SIZE, max_value=1, mean=(0.41, 0.46, 0.49), std=(0.22, 0.22, 0.23))
_STEP_SECONDS = 0.01
_ITEMS_IN_1_GB = 10**9 // (3 * SIZE * SIZE) + 1


def run(setting: Setting) -> Iterator[Figure]:
    catalog, large_root = setting.open(), setting.enlarged(_ITEMS_IN_1_GB)
    ours = {
        "sketch-64": second_run(setting),
        "with mean and std": second_run(setting, pixels=_NORMALIZED),
        "from a 1 GB store": second_run(setting, large_root),
    }
    batch = setting.loader(catalog).batch(0)
    script = Script.of(setting, setting.root, setting.loader(catalog, games=20 * BATCH_SIZE))
    others = {
        "rows in RAM": warmed(setting, catalog),
        "fill_": fill_limit(batch),
        "fill_ on one buffer": fill_limit(batch, sets=1),
        "cached tensor": Trainer(script.batches(cached_tensor(script))),
        "8 px": second_run(setting, pixels=rg.Pixels.opencv(8)),
    }
    times = race(ours | others, setting.rounds)
    check_pixels(ours["sketch-64"].batch, setting.root, catalog)
    check_pixels(ours["from a 1 GB store"].batch, large_root, setting.open(large_root))
    check_pixels(others["cached tensor"].batch, setting.root, catalog)

    for name in ("sketch-64", "fill_", "cached tensor"):
        yield rate(name, times[name], BATCH_SIZE)
    for name in ours:
        yield speedup(f"{name} / fill_", times[name], times["fill_"])
    for name in ("rows in RAM", "fill_ on one buffer", "cached tensor"):
        yield speedup(f"sketch-64 / {name}", times["sketch-64"], times[name])
    yield duration("the loader's own cost for a batch (8 px)", times["8 px"], "µs")

    for name in ("sketch-64", "rows in RAM"):
        waits = [wait_after_a_step((ours | others)[name]) for _ in times[name]]
        yield speedup(f"{name}: the wait after a 10 ms step / writing a batch", times[name], waits)


def wait_after_a_step(trainer: Trainer) -> float:
    """The median time that `next` takes when the trainer has been asleep."""
    waits = []
    for _ in range(15):
        time.sleep(_STEP_SECONDS)
        began = time.perf_counter()
        trainer()
        waits.append(time.perf_counter() - began)
    return statistics.median(waits)
