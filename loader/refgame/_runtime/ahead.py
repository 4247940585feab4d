"""Starts calls that mostly wait, such as reads from a bucket, before their results are needed."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from .locks import Lock
from .workers import Workers

Result = TypeVar("Result")


class Ahead(Generic[Result]):
    """A call that a helper may make early. Dropping it withdraws it."""

    def __init__(self, call: Callable[[], Result], workers: Workers) -> None:
        self._call, self._lock = call, Lock()
        self._outcome: tuple[Result] | Exception | None = None
        workers.offer(partial(_help, weakref.ref(self)))

    def result(self) -> Result:
        """Waits for the helper, or makes the call if none has begun."""
        self._run()
        outcome, self._outcome = self._outcome, _TAKEN
        if isinstance(outcome, tuple):
            return outcome[0]
        try:
            raise outcome or _TAKEN
        finally:
            del outcome  # Or the error and this frame would keep each other alive.

    def _run(self) -> None:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = (self._call(),)
                except Exception as error:
                    self._outcome = error


_TAKEN = RuntimeError("the result has been taken")


def _help(reference: "weakref.ref[Ahead[Result]]") -> None:
    if ahead := reference():
        ahead._run()
