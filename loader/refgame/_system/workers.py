"""Helper threads that survive a fork and never hold up the exit.

`ThreadPoolExecutor` does neither: it hangs in a forked child, and works off its whole queue
before the interpreter may stop. Here a task is only an offer of help. It may never run, so whoever
needs its result must be able to do the work itself.
"""

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

Task = Callable[[], object]

_PAUSE_SECONDS = 10
_gate = threading.RLock()
_busy_locks: set[threading.Lock] = set()
_is_paused = False


class Workers:
    """Up to `count` threads, started at first use and stopped with this object."""

    def __init__(self, count: int, name: str) -> None:
        self.count = count
        self._name = name
        self._process: int | None = None

    def offer(self, task: Task) -> None:
        """Queues a task, which must not raise."""
        if _is_paused:  # It would keep its batch's buffers until the pause ends.
            return
        if self._process != os.getpid():
            self._start()
        self._tasks.put(task)

    def stop(self) -> None:
        """Lets the threads end after the queued tasks. Another offer starts new ones."""
        if self._process is not None:
            self._process = None
            self._end_threads()

    def _start(self) -> None:
        tasks: SimpleQueue[Task | None] = SimpleQueue()
        for _ in range(self.count):
            threading.Thread(target=_serve, args=(tasks,), name=self._name, daemon=True).start()
        self._end_threads = weakref.finalize(self, tasks.put, None)
        self._tasks, self._process = tasks, os.getpid()


def _serve(tasks: SimpleQueue[Task | None]) -> None:
    busy = threading.Lock()
    _busy_locks.add(busy)
    while (task := tasks.get()) is not None:
        with _gate:
            busy.acquire()
        try:
            task()
        finally:
            # An idle thread must not keep a batch's buffers or a store alive.
            del task
            busy.release()
    _busy_locks.discard(busy)
    tasks.put(None)


@contextmanager
def paused() -> Iterator[None]:
    """No helper of this process works inside the block. Whoever needs a result still gets it."""
    global _is_paused
    with _gate:
        for busy in _busy_locks.copy():
            with busy:
                pass
        was_paused, _is_paused = _is_paused, True
        try:
            yield
        finally:
            _is_paused = was_paused


def _pause() -> None:
    """Waits for the running tasks, and lets no more start.

    A thread inside OpenCV would leave its locks held in a forked child, and would abort the
    process if the interpreter stopped under it.
    """
    _gate.acquire()
    for busy in _busy_locks.copy():
        if busy.acquire(timeout=_PAUSE_SECONDS):
            busy.release()


def _resume_in_child() -> None:
    global _gate, _is_paused
    _gate, _is_paused = threading.RLock(), False
    _busy_locks.clear()


atexit.register(_pause)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pause, after_in_parent=lambda: _gate.release(), after_in_child=_resume_in_child
    )
