"""The unit of work in filling a store."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from .._arrays import Ints
from .located import LocatedRows


class Outcome(NamedTuple):
    rows: LocatedRows
    """Where each record's row is now: in a tier, or in a buffer that only the task holds."""
    errors: dict[int, str]


class FillTask:
    """Gets a few rows, on whichever thread comes to it first: a helper, or one that needs them."""

    def __init__(self, records: Ints, fill: Callable[[Ints], Outcome]) -> None:
        self.records, self._fill, self._lock = records, fill, threading.Lock()
        self.outcome: Outcome | None = None

    def complete(self, *, wait: bool) -> Outcome | None:
        if not self.outcome and self._lock.acquire(blocking=wait):
            try:
                self.outcome = self.outcome or self._fill(self.records)
            finally:
                self._lock.release()
        return self.outcome


def help_with(reference: "weakref.ref[FillTask]") -> None:
    # A task that no batch wants any more is gone. After an error, whoever waits for the task tries
    # it again, and so gets the error in their own thread.
    if task := reference():
        with suppress(Exception):
            task.complete(wait=False)
