"""Brings other threads to a safe point before a fork, and before the exit.

A thread inside OpenCV or LLVM would leave their locks held in a forked child, and would abort the
process if the interpreter stopped under it. One that waits for a file or a server does no harm.
"""

import atexit
import ctypes
import os
import threading
import time
import weakref

import torch

from .locks import Lock

_SECONDS_FOR_TASKS = 0.25
_SECONDS_FOR_LIBRARIES = 10.0
_OMP_PAUSE_SOFT = 1


class Zone:
    """Code that many threads may be in at once, as `with zone.entry():`, until one closes it."""

    def __init__(self) -> None:
        self._gate = Lock()
        self._own = threading.local()
        self._entries: weakref.WeakSet[Lock] = weakref.WeakSet()
        self._depth = 0

    def entry(self) -> Lock:
        """This thread's own lock. Asking for it waits while the zone is closed."""
        lock: Lock | None = getattr(self._own, "lock", None)
        if lock is not None and lock.is_mine():
            return lock
        with self._gate:
            if lock is None:
                lock = self._own.lock = Lock()
                self._entries.add(lock)
        return lock

    def close(self, seconds: float = threading.TIMEOUT_MAX / 2) -> None:
        """Lets no other thread in, and waits this long in all for those inside."""
        self._gate.acquire()
        self._gate.is_kept = True
        self._depth += 1
        end = time.monotonic() + seconds
        for lock in list(self._entries):
            if not lock.is_mine() and lock.acquire(timeout=max(0, end - time.monotonic())):
                lock.is_kept = True

    def open(self) -> None:
        if not self._gate.is_mine():  # Ctrl-C has ended `close` early.
            return
        self._depth -= 1
        if self._depth <= 0:
            for lock in list(self._entries):
                if lock.is_kept and lock.is_mine():
                    lock.is_kept = False
                    lock.release()
            self._depth, self._gate.is_kept = 0, False  # Together, in case Ctrl-C comes between.
        self._gate.release()


TASKS = Zone()
"""All that helper threads do. It may last for as long as an outage."""
LIBRARIES = Zone()
"""Decoding, resizing and compiling, on any thread. It never waits for a file or a server."""

# GNU OpenMP, which torch uses on Linux, would wait in a child for threads that only the parent has.
_end_torch_threads = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)


def _close(seconds_for_tasks: float) -> None:
    TASKS.close(seconds_for_tasks)
    LIBRARIES.close(_SECONDS_FOR_LIBRARIES)


def _before_fork() -> None:
    _close(_SECONDS_FOR_TASKS)
    if _end_torch_threads:
        _end_torch_threads(_OMP_PAUSE_SOFT)  # Each side starts new ones when it needs them.


def _open() -> None:
    LIBRARIES.open()
    TASKS.open()


def _open_in_child() -> None:
    _open()
    if not _end_torch_threads:  # Its OpenMP is older than version 5.
        torch.set_num_threads(1)


def stop_helpers_at_exit() -> None:
    """Before every exit hook that has been registered so far."""
    atexit.register(_close, _SECONDS_FOR_LIBRARIES)


stop_helpers_at_exit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_open, after_in_child=_open_in_child)
