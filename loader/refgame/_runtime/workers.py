"""Helper threads that survive a fork and never hold up the exit.

`ThreadPoolExecutor` does neither: it hangs in a forked child, and works off its whole queue
before the interpreter may stop. Here a task is only an offer of help. It may never run, so whoever
needs its result must be able to do the work itself.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from .forks import TASKS

Task = Callable[[], object]

_paused_in: int | None = None


class Workers:
    """Up to `count` threads, started at first use and stopped with this object."""

    def __init__(self, count: int, name: str) -> None:
        self.count = count
        self._name = name
        self._process: int | None = None

    def offer(self, task: Task) -> None:
        """Queues a task, which must not raise."""
        if _paused_in == os.getpid():  # It would keep its batch's buffers until the pause ends.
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
        self._end_threads = weakref.finalize(self, tasks.put, None)
        for _ in range(self.count):
            threading.Thread(target=_serve, args=(tasks,), name=self._name, daemon=True).start()
        self._tasks = tasks
        self._process = os.getpid()  # Last, as it tells `offer` that the rest is ready.


def _serve(tasks: SimpleQueue[Task | None]) -> None:
    for task in iter(tasks.get, None):
        with TASKS.entry():
            task()
            del task  # An idle thread must not keep a batch's buffers or a store alive.
    tasks.put(None)  # Ends the next thread.


@contextmanager
def paused() -> Iterator[None]:
    """No helper of this process works inside the block. Whoever needs a result still gets it."""
    global _paused_in
    before = None
    try:
        TASKS.close()
        before, _paused_in = _paused_in, os.getpid()
        yield
    finally:
        _paused_in = before
        TASKS.open()
