"""Times contenders against each other."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch

# Long enough for the previous contender's spinning threads to fall asleep.
_REST_SECONDS = 0.03
# More than any contender's queues hold.
_MOST_BATCHES_AHEAD = 12
# Enough to have touched each of a loader's buffers.
_WARM_UP_CALLS = 4


@dataclass(frozen=True)
class Figure:
    """One value for each round."""

    name: str
    values: list[float]
    unit: str
    column: str = ""
    """Figures of one name that each have a column share a row of the report."""

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def middle(self) -> str:
        """The median with its unit."""
        return f"{self.rounded(self.median)} {self.unit}".strip()

    @property
    def summary(self) -> str:
        """That, and the range if there were several rounds."""
        if len(self.values) == 1:
            return self.middle
        low, high = self.rounded(min(self.values)), self.rounded(max(self.values))
        return f"{self.middle} ({low} to {high})"

    def rounded(self, value: float) -> str:
        if abs(self.median) >= 100 or all(isinstance(one, int) for one in self.values):
            return f"{value:,.0f}"
        return f"{value:.2f}" if self.median < 10 else f"{value:.1f}"

    def __str__(self) -> str:
        name = f"{self.name}: {self.column}" if self.column else self.name
        return f"{name:<68} {self.summary}"


Seconds = list[float]
Result = TypeVar("Result")


def race(
    contenders: Mapping[str, Callable[[], object]], rounds: int, seconds: float = 0.1
) -> dict[str, Seconds]:
    """Each contender's seconds per call in each round. They take turns, so noise hits all alike.

    With `seconds=0`, a round is one call with no warm-up.
    """
    times: dict[str, Seconds] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(_REST_SECONDS)
            if seconds:
                seconds_per_call(call, seconds / 4, _WARM_UP_CALLS)
            times[name].append(seconds_per_call(call, seconds))
    return times


def race_prefetchers(
    contenders: Mapping[str, Callable[[], object]], rounds: int, calls: int
) -> dict[str, Seconds]:
    """For contenders that work ahead. Each uses up its lead first, and rests before the next."""
    times: dict[str, Seconds] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            for _ in range(_MOST_BATCHES_AHEAD):
                call()
            seconds = seconds_per_call(call, 0.1, calls)
            times[name].append(seconds)
            time.sleep(_REST_SECONDS + _MOST_BATCHES_AHEAD * seconds)
    return times


def waits_after_steps(trainer: Callable[[], object], step_seconds: float, steps: int) -> Seconds:
    """What each `next` takes when the trainer has been asleep, as if waiting for its GPU."""
    waits = []
    for _ in range(steps):
        time.sleep(step_seconds)
        waits.append(seconds_per_call(trainer, 0))
    return waits


def rate(name: str, times: Seconds, count: float, unit: str = "games/s") -> Figure:
    return Figure(name, [count / seconds for seconds in times], unit)


def speedup(name: str, ours: Seconds, theirs: Seconds) -> Figure:
    return Figure(name, [b / a for a, b in zip(ours, theirs, strict=True)], "x")


def duration(name: str, times: Seconds, unit: str) -> Figure:
    scale = {"s": 1, "ms": 1e3, "µs": 1e6, "ns": 1e9}[unit]
    return Figure(name, [seconds * scale for seconds in times], unit)


def seconds_per_call(call: Callable[[], object], seconds: float, least: int = 1) -> float:
    _wait_for_gpu()
    calls, began = 0, time.perf_counter()
    while calls < least or time.perf_counter() - began < seconds:
        call()
        calls += 1
    _wait_for_gpu()
    return (time.perf_counter() - began) / calls


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    """For what depends on a clean start, such as memory or a second run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prefer_fork) as pool:
        return pool.submit(function, *arguments).result()


def _prefer_fork() -> None:
    """The peers' workers would otherwise be spawned too, which takes seconds."""
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
