"""Times contenders against each other."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

# Long enough for the previous contender's spinning threads to fall asleep.
_REST_SECONDS = 0.03


@dataclass(frozen=True)
class Figure:
    """One value for each round."""

    name: str
    values: list[float]
    unit: str

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def __str__(self) -> str:
        digits = 2 if self.median < 10 else 1 if self.median < 100 else 0
        low, median, high = (
            f"{value:,.{digits}f}" for value in (min(self.values), self.median, max(self.values))
        )
        return f"{self.name:<62}{median:>10} {self.unit:<9}({low} to {high})"


Seconds = list[float]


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
                _seconds_per_call(call, seconds / 4)
            times[name].append(_seconds_per_call(call, seconds))
    return times


def rate(name: str, times: Seconds, count: int, unit: str = "games/s") -> Figure:
    return Figure(name, [count / seconds for seconds in times], unit)


def speedup(name: str, ours: Seconds, theirs: Seconds) -> Figure:
    return Figure(name, [b / a for a, b in zip(ours, theirs, strict=True)], "x")


def duration(name: str, times: Seconds, unit: str) -> Figure:
    scale = {"s": 1, "ms": 1e3, "µs": 1e6}[unit]
    return Figure(name, [seconds * scale for seconds in times], unit)


def _seconds_per_call(call: Callable[[], object], seconds: float) -> float:
    calls, began = 0, time.perf_counter()
    while not calls or time.perf_counter() - began < seconds:
        call()
        calls += 1
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls
