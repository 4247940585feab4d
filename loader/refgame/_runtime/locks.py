"""Locks that neither a fork nor Ctrl-C can leave held.

Both can come between any two statements. So what a lock guards must be sound after each of them:
write first, and then publish in one assignment.
"""

import _thread
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

Value = TypeVar("Value")


class Hold(Protocol):
    """Anything that a thread takes and must give back, such as a lock or a file's lease."""

    def let_go(self) -> None:
        """Gives up what the calling thread holds of it, if anything."""


# Not a `WeakSet`, which cannot be copied while other threads add to it.
_holds: set[weakref.ref[Hold]] = set()


def track(hold: Hold) -> None:
    _holds.add(weakref.ref(hold, _holds.discard))


def let_go_of_all() -> None:
    """Call this where Ctrl-C leaves the library, as it may have skipped a release on its way."""
    for reference in _holds.copy():
        hold = reference()
        if hold is not None:
            hold.let_go()


class Lock(_thread.RLock):  # type: ignore[misc]
    """A lock that a forked child finds free.

    It is reentrant, so that a signal handler cannot deadlock with the thread that it interrupts.
    """

    is_mine: Callable[[], bool] = _thread.RLock._is_owned  # type: ignore[attr-defined]

    is_kept = False
    """Set while it is held around the user's own code, so that `let_go` leaves it held."""

    def __init__(self) -> None:
        track(self)

    def let_go(self) -> None:
        while self.is_mine() and not self.is_kept:
            self.release()


class cached_property(functools.cached_property[Value]):
    """Before Python 3.12, the standard one has a lock that a fork can leave held."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        super().__init__(compute)
        self.lock = Lock()


def _free_in_child() -> None:
    for reference in _holds.copy():
        lock = reference()
        if isinstance(lock, Lock) and not lock.is_mine():
            lock.is_kept = False
            lock._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_in_child)
