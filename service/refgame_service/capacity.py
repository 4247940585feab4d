"""What a worker can take on: bytes in flight, and threads that build replies."""

import asyncio
import threading
import time
from collections.abc import Callable

import anyio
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

    Only the event loop uses it, so it has no lock.
    """

    def __init__(self, settings: Settings, threads: int, most_replies: int) -> None:
        self._settings = settings
        self._most_replies = most_replies
        self._bytes = 0
        self._replies = 0
        self._free_threads = anyio.Semaphore(threads)
        self._pool = anyio.CapacityLimiter(threads)
        self._last_start = 0.0

    def require_progress(self) -> None:
        """Raises a 503 if all threads are stuck."""
        busy_for = time.monotonic() - self._last_start
        if not self._free_threads.value and busy_for > self._settings.stall_timeout:
            raise busy(f"every thread has been on one request for {busy_for:.0f} s")

    def has_room(self, size: int) -> bool:
        after = self._bytes + _reservation(size)
        fits = not self._bytes or after <= self._settings.max_in_flight
        return fits and self._replies < self._most_replies

    def has_spare(self, size: int) -> bool:
        """Whether a thread is idle, and half of the room would stay free."""
        return (
            self._free_threads.value > 0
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

    async def run(self, build: Callable[[], Body], has_gone: threading.Event) -> Body | None:
        """None once `has_gone` is set. Work that has begun keeps its thread until it stops."""
        try:
            async with self._free_threads:
                self._last_start = time.monotonic()
                return await anyio.to_thread.run_sync(
                    unless_abandoned, build, has_gone, limiter=self._pool
                )
        finally:
            has_gone.set()  # Stops the thread if the server has cancelled the request.


class Building:
    """A body on its way. It reserves its bytes and starts at once, and holds them until `close`."""

    def __init__(self, capacity: Capacity, size: int, build: Callable[[], Body]) -> None:
        capacity.reserve(size)
        self._capacity = capacity
        self._size = size
        self._has_gone = threading.Event()
        self._in_queue = anyio.CancelScope()
        self.task = asyncio.create_task(self._run(build))

    @property
    def has_failed(self) -> bool:
        return self.task.done() and (self.task.cancelled() or self.task.exception() is not None)

    async def result(self, receive: Receive) -> Body | None:
        """None if the client goes."""

        async def watch_client() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._abandon()

        watcher = asyncio.create_task(watch_client())
        try:
            return await self.task
        finally:
            watcher.cancel()

    def close(self) -> None:
        """Work that has begun keeps its bytes until it stops."""
        self._abandon()
        if self.task.done():
            self._release()
        else:
            self.task.add_done_callback(lambda _: self._release())

    async def _run(self, build: Callable[[], Body]) -> Body | None:
        with self._in_queue:
            return await self._capacity.run(build, self._has_gone)
        return None

    def _abandon(self) -> None:
        self._has_gone.set()
        self._in_queue.cancel()

    def _release(self) -> None:
        if not self.task.cancelled():
            self.task.exception()  # asyncio logs an error that nobody has looked at.
        del self.task  # An error's traceback leads back here, and such a cycle would keep buffers.
        self._capacity.release(self._size)


def busy(reason: str) -> HTTPException:
    return HTTPException(503, reason, {"Retry-After": "1"})


def _reservation(size: int) -> int:
    return max(size, _LEAST_RESERVATION)
