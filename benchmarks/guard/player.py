"""One side of the guard: a process that times the case named on each line of its input.

It runs on whichever refgame its path leads to, so both sides share this code.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path

import torch

import refgame as rg

from ..peers import installed
from ..timing.headlines import FEATURES, IMAGENET, SKETCH, check_batch
from ..timing.measure import seconds_per_call, waits_after_steps
from ..timing.servers import BatchRoute, service
from ..timing.workload import ENDLESS, PIXELS, Setting, Trainer, second_run

# Smaller than in the benchmarks, for time, and still 100 MB of rows each.
WORKLOADS = {
    one.name: one._replace(items=items)
    for one, items in ((SKETCH, 2048), (IMAGENET, 512), (FEATURES, 12_800))
}
WAIT, FIRST_EPOCH, ROUTE, CLIENT = "wait-in-a-step", "first-epoch", "batch-route", "uncached-client"
SECOND_RUN = "second-run"
CASES = [*WORKLOADS, WAIT, FIRST_EPOCH, SECOND_RUN]
if installed("fastapi"):
    CASES += [ROUTE, CLIENT]
_SECONDS, _LEAST_BATCHES, _BATCHES_AHEAD, _STEPS = 0.05, 8, 3, 3


class Player:
    """Sets each case up when it is first asked for."""

    def __init__(self, setting: Setting, stack: ExitStack, planted: Sequence[str]) -> None:
        self._setting, self._stack, self._planted = setting, stack, planted
        self._trainer, self._port = cache(self._new_trainer), cache(self._start_service)

    def seconds(self, case: str) -> float:
        """What a batch takes in one short turn."""
        dawdling = _dawdling if case in self._planted else lambda call: call
        if case == FIRST_EPOCH:
            with tempfile.TemporaryDirectory(dir=self._setting.scratch) as folder:
                return seconds_per_call(dawdling(partial(self._first_epoch, folder)), 0)
        if case == SECOND_RUN:
            self._trainer(SKETCH.name)  # It has filled the cache.
            root = WORKLOADS[SKETCH.name].data(self._setting)
            return seconds_per_call(dawdling(partial(self._first_epoch, ..., root)), 0)
        if case == WAIT:
            # The shortest, since the system now and then wakes a helper on the trainer's core.
            trainer = dawdling(self._trainer(SKETCH.name))
            with _on_the_first_core():
                return min(waits_after_steps(trainer, SKETCH.step_seconds, _STEPS))
        trainer = self._trainer(case)
        seconds_per_call(trainer, 0, _BATCHES_AHEAD)
        if case in self._planted:
            trainer = _wasting(trainer)
        return seconds_per_call(trainer, _SECONDS, _LEAST_BATCHES)

    def _first_epoch(self, cache_dir: object, root: Path | None = None) -> None:
        with self._setting.loader(self._setting.open(root, cache_dir=cache_dir)) as loader:
            for _ in loader:
                pass

    def _new_trainer(self, case: str) -> Callable[[], object]:
        if case == ROUTE:
            return BatchRoute(self._port())
        if case == CLIENT:
            url = f"http://127.0.0.1:{self._port()}"
            catalog = rg.Catalog.connect(url, "bench", memory=0, cache_dir=None)
            pixels = replace(PIXELS, dtype=torch.uint8)
            return Trainer(iter(self._setting.loader(catalog, games=ENDLESS, pixels=pixels)))
        workload = WORKLOADS[case]
        root = workload.data(self._setting)
        trainer = second_run(self._setting, root, **workload.options)
        trainer()
        check_batch(workload, root, self._setting.open(root), trainer.batch)
        return trainer

    def _start_service(self) -> int:
        root = WORKLOADS[SKETCH.name].data(self._setting)
        port = self._stack.enter_context(service(root, "--cache-dir=none"))
        catalog = rg.Catalog.connect(f"http://127.0.0.1:{port}", "bench", memory=0, cache_dir=None)
        for _ in catalog.batches(256, pixels=PIXELS, device="cpu"):  # It decodes all at once.
            pass
        return port


@contextmanager
def _on_the_first_core() -> Iterator[None]:
    """For this thread alone. Each side would else sleep on a core of its own, and cores differ."""
    if sys.platform != "linux":
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield
    os.sched_setaffinity(0, cores)


def _dawdling(call: Callable[[], object]) -> Callable[[], object]:
    def slowed() -> None:
        end = seconds_per_call(call, 0) / 4 + time.perf_counter()
        while time.perf_counter() < end:
            pass

    return slowed


def _wasting(call: Callable[[], object]) -> Callable[[], object]:
    """Takes 5 batches for every 4. While a trainer dawdled, the loader would work ahead."""
    counts = cycle((1, 1, 2, 1))
    return lambda: [call() for _ in range(next(counts))]


def main(tree: str, demo: str, scratch: str, *planted: str) -> None:
    assert Path(rg.__file__).is_relative_to(tree), f"{rg.__file__} is not in {tree}"
    setting = Setting(Path(demo), Path(scratch), torch.device("cpu"), rounds=1)
    with ExitStack() as stack:
        player = Player(setting, stack, planted)
        for line in sys.stdin:
            print(player.seconds(line.strip()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
