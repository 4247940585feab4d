"""Tells whether a file has changed, without reading it."""

import os
import time
from typing import NamedTuple

_SECOND = 10**9
# File times come from a clock that ticks every few milliseconds, or on some disks every 2 s.
_FINE_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND


class Stamp(NamedTuple):
    size: int
    modified: int
    changed: int
    """Unlike `modified`, no program can set this back."""

    def is_settled(self, now: int | None = None) -> bool:
        """Whether any later write is sure to give another stamp."""
        age = (time.time_ns() if now is None else now) - self.changed
        return abs(age) > (_FINE_TICK if self.changed % _SECOND else _COARSE_TICK)


MISSING = Stamp(-1, 0, 0)


def stamp_of(file: int | str | os.PathLike[str]) -> Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return MISSING
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def wait_a_tick() -> None:
    time.sleep(1.1 * _FINE_TICK / _SECOND)
