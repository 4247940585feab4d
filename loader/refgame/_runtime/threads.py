"""Work on several threads: spreading it, starting it early, and giving it up."""

import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeVar

from .._arrays import Ints
from .locks import Lock

if TYPE_CHECKING:  # It imports torch, which games must do without.
    from .workers import Workers

Result = TypeVar("Result")
_RECORDS_PER_CHUNK = 16
_CHUNKS_QUEUED_PER_THREAD = 16
_is_abandoned: ContextVar[threading.Event | None] = ContextVar("is_abandoned", default=None)


def in_parallel(
    work: Callable[[Ints], Result], records: Ints, threads: int
) -> Iterator[tuple[Ints, Result]]:
    """Yields each chunk of the records with its result, in order."""
    starts = range(0, len(records), _RECORDS_PER_CHUNK)
    # Few chunks are queued at a time, so that Ctrl-C ends the work soon.
    most_queued = _CHUNKS_QUEUED_PER_THREAD * threads
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(starts), most_queued):
            queued = starts[first : first + most_queued]
            chunks = [records[start : start + _RECORDS_PER_CHUNK] for start in queued]
            yield from zip(chunks, pool.map(work, chunks), strict=True)


class Ahead(Generic[Result]):
    """A call that mostly waits, such as a read from a bucket, which a helper may make early.

    Dropping this object withdraws the call.
    """

    def __init__(self, call: Callable[[], Result], workers: "Workers") -> None:
        self._call = call
        self._lock = Lock()
        self._outcome: tuple[Result] | Exception | None = None
        """The result, in a tuple because it may itself be `None`, or what the call raised."""
        workers.offer(partial(_run_if_wanted, weakref.ref(self)))

    def result(self) -> Result:
        """Waits for the helper, or makes the call if none has begun. It can be taken once."""
        self._run()
        outcome = self._outcome
        self._outcome = _TAKEN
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


def _run_if_wanted(reference: "weakref.ref[Ahead[Result]]") -> None:
    ahead = reference()
    if ahead is not None:
        ahead._run()


class Backlog:
    """Chores that nobody waits for. Helpers do them, unless more than `most` pile up."""

    def __init__(self, workers: "Workers | None", most: int) -> None:
        self._workers = workers
        self._most = most if workers else 0
        self._chores: deque[Callable[[], object]] = deque()
        self._running: set[Lock] = set()
        """A lock for each chore that a thread is at."""

    def add(self, chore: Callable[[], object]) -> None:
        self._chores.append(chore)
        if self._workers:
            self._workers.offer(self.help)
        self._work_down_to(self._most)

    def finish(self) -> None:
        """Does those that no helper has begun."""
        self._work_down_to(0)

    def wait(self) -> None:
        """The same, and then waits for the others."""
        self.finish()
        for lock in self._running.copy():
            with lock:
                pass

    def help(self) -> None:
        """`finish` for a helper thread."""
        try:
            self.finish()
        except Exception:
            logging.getLogger("refgame").exception("a helper thread of refgame failed")

    def _work_down_to(self, count: int) -> None:
        while len(self._chores) > count:
            lock = Lock()
            with lock:
                self._running.add(lock)
                try:
                    self._do_one()
                finally:
                    self._running.discard(lock)

    def _do_one(self) -> None:
        try:
            chore = self._chores.popleft()
        except IndexError:  # Another thread has taken the last.
            return
        chore()


class Sweep:
    """Work that idle helpers do ahead of its need. Dropping this object withdraws what is left.

    After each piece, a helper first does all else that it has been offered.
    """

    def __init__(self, pieces: Iterable[Callable[[], object]], workers: "Workers") -> None:
        self._pieces = deque(pieces)
        self._workers = workers
        for _ in range(min(workers.count, len(self._pieces))):
            workers.offer(partial(_sweep_on, weakref.ref(self)))


def _sweep_on(reference: "weakref.ref[Sweep]") -> None:
    sweep = reference()
    if sweep is None:
        return
    # Either no piece is left, or whoever needs this one's result will meet the same error.
    with suppress(Exception):
        sweep._pieces.popleft()()
        sweep._workers.offer(partial(_sweep_on, reference))


class _Abandoned(BaseException):
    """Not an `Exception`, so that nothing on its way takes it for a bad image."""


def unless_abandoned(work: Callable[[], Result], is_abandoned: threading.Event) -> Result | None:
    """Does the work in this thread, or gives `None` if the event is set before it ends.

    The service sets the event when the client that asked for the work has gone.
    """
    earlier = _is_abandoned.set(is_abandoned)
    try:
        stop_if_abandoned()
        return work()
    except _Abandoned:
        return None
    finally:
        _is_abandoned.reset(earlier)


def stop_if_abandoned() -> None:
    """For long loops to call wherever stopping leaves nothing half done."""
    event = _is_abandoned.get()
    if event is not None and event.is_set():
        raise _Abandoned
