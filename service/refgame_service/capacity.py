"""What a worker can take on: bytes in flight, and threads that build replies."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from fastapi import HTTPException
from starlette.types import Receive

from refgame import OptionError
from refgame._serving import unless_abandoned

from .metrics import BYTES_IN_FLIGHT
from .schemas import Body
from .settings import Settings

# Small replies count as this much, which bounds their number too.
_LEAST_RESERVATION = 1 << 19


class Capacity:
    """Admits requests, and runs their work on threads.

    Only the event loop calls it, so it has no lock.
    """

    def __init__(self, settings: Settings, threads: int, most_replies: int) -> None:
        self._settings = settings
        self._most_replies = most_replies
        self._bytes = 0
        self._replies = 0
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "refgame-reply")
        self._unfinished: set[Future[Body | None]] = set()
        self._last_start = 0.0

    def require_progress(self) -> None:
        """Raises a 503 if all threads are stuck."""
        busy_for = time.monotonic() - self._last_start
        if not self._has_idle_thread() and busy_for > self._settings.stall_timeout:
            raise busy(f"every thread has been on one request for {busy_for:.0f} s")

    def has_room(self, size: int) -> bool:
        after = self._bytes + _reservation(size)
        fits = not self._bytes or after <= self._settings.max_in_flight
        return fits and self._replies < self._most_replies

    def has_spare(self, size: int) -> bool:
        """Whether a thread is idle, and half of the room would stay free."""
        return (
            self._has_idle_thread()
            and 2 * (self._bytes + _reservation(size)) <= self._settings.max_in_flight
            and 2 * self._replies < self._most_replies
        )

    def reserve(self, size: int) -> None:
        """Takes room for a reply until `release`, or raises why there is none."""
        limit = self._settings.max_response
        if size > limit:
            raise OptionError(f"the reply would take {size:,} bytes, and the limit is {limit:,}")
        if not self.has_room(size):
            raise busy("too many bytes or replies are in flight")
        self.require_progress()
        self._bytes += _reservation(size)
        self._replies += 1
        BYTES_IN_FLIGHT.inc(_reservation(size))

    def release(self, size: int) -> None:
        self._bytes -= _reservation(size)
        self._replies -= 1
        BYTES_IN_FLIGHT.dec(_reservation(size))

    def submit(self, build: Callable[[], Body], has_gone: threading.Event) -> Future[Body | None]:
        """An idle thread begins at once, without waiting for a turn of the event loop.

        The result is None once `has_gone` is set.
        """

        def work() -> Body | None:
            self._last_start = time.monotonic()
            return unless_abandoned(build, has_gone)

        if self._has_idle_thread():  # Until it has woken, it must not look stuck.
            self._last_start = time.monotonic()
        future = self._pool.submit(work)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def _has_idle_thread(self) -> bool:
        return len(self._unfinished) < self._threads


class Building:
    """A body on its way. It reserves its bytes and starts at once, and holds them until `close`."""

    def __init__(self, capacity: Capacity, size: int, build: Callable[[], Body]) -> None:
        capacity.reserve(size)
        self._capacity = capacity
        self._size = size
        self._has_gone = threading.Event()
        self._work = capacity.submit(build, self._has_gone)
        self.task = asyncio.wrap_future(self._work)

    @property
    def has_failed(self) -> bool:
        return self.task.done() and (self.task.cancelled() or self.task.exception() is not None)

    async def result(self, receive: Receive) -> Body | None:
        """None if the client goes."""

        async def watch_client() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._abandon()

        if not self.task.done():
            watcher = asyncio.create_task(watch_client())
            try:
                await asyncio.wait([self.task])
            finally:
                watcher.cancel()
        return None if self.task.cancelled() else self.task.result()

    def close(self) -> None:
        """Work that has begun keeps its bytes until it stops."""
        self._abandon()
        if self.task.done():
            self._release()
        else:
            self.task.add_done_callback(lambda _: self._release())

    def _abandon(self) -> None:
        self._has_gone.set()
        self._work.cancel()  # Takes it out of the queue, if it is still there.

    def _release(self) -> None:
        if not self.task.cancelled():
            self.task.exception()  # asyncio logs an error that nobody has looked at.
        # An error's traceback leads back here, and such a cycle would keep buffers.
        del self.task, self._work
        self._capacity.release(self._size)


def busy(reason: str) -> HTTPException:
    return HTTPException(503, reason, {"Retry-After": "1"})


def _reservation(size: int) -> int:
    return max(size, _LEAST_RESERVATION)
