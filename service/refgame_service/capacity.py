"""What a worker can take on: bytes in flight, and threads that build replies."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio
from fastapi import HTTPException

from refgame import OptionError
from refgame._serving import unless_abandoned

from .metrics import BYTES_IN_FLIGHT
from .settings import Settings

Result = TypeVar("Result")
# Small replies count as this much, which bounds their number too.
_LEAST_RESERVATION = 1 << 19


class Capacity:
    """Admits requests, and runs their work on threads. Only the event loop uses it: no lock."""

    def __init__(self, settings: Settings, threads: int, most_replies: int) -> None:
        self._settings, self._most_replies = settings, most_replies
        self._bytes = self._replies = 0
        self._free_threads = anyio.Semaphore(threads)
        self._pool = anyio.CapacityLimiter(threads)
        self._last_start = 0.0

    def require_progress(self) -> None:
        busy_for = time.monotonic() - self._last_start
        if not self._free_threads.value and busy_for > self._settings.stall_timeout:
            raise busy(f"every thread has been on one request for {busy_for:.0f} s")

    def has_room(self, size: int) -> bool:
        after = self._bytes + max(size, _LEAST_RESERVATION)
        return after <= self._settings.max_in_flight and self._replies < self._most_replies

    def has_spare(self, size: int) -> bool:
        """Whether a thread is idle, and half of the room would stay free."""
        after = self._bytes + max(size, _LEAST_RESERVATION)
        is_light = (
            2 * after <= self._settings.max_in_flight and 2 * self._replies < self._most_replies
        )
        return is_light and self._free_threads.value > 0

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        if size > (most := self._settings.max_response):
            raise OptionError(f"the reply would take {size:,} bytes, and the limit is {most:,}")
        size = max(size, _LEAST_RESERVATION)
        if self._bytes and self._bytes + size > self._settings.max_in_flight:
            raise busy("too many bytes are in flight")
        if self._replies >= self._most_replies:
            raise busy("too many replies are in flight")
        self.require_progress()
        self._bytes, self._replies = self._bytes + size, self._replies + 1
        BYTES_IN_FLIGHT.inc(size)
        try:
            yield
        finally:
            self._bytes, self._replies = self._bytes - size, self._replies - 1
            BYTES_IN_FLIGHT.dec(size)

    async def run(self, work: Callable[[], Result], is_unwanted: asyncio.Event) -> Result | None:
        """Gives None once it is unwanted. Work that has begun keeps its thread until it stops."""
        has_gone, in_queue = threading.Event(), anyio.CancelScope()

        async def watch() -> None:
            await is_unwanted.wait()
            has_gone.set()
            in_queue.cancel()

        watcher = asyncio.create_task(watch())
        try:
            with in_queue:
                async with self._free_threads:
                    self._last_start = time.monotonic()
                    return await anyio.to_thread.run_sync(
                        unless_abandoned, work, has_gone, limiter=self._pool
                    )
            return None
        finally:
            has_gone.set()  # Also when the server stops, and cancels the request.
            watcher.cancel()


def busy(reason: str) -> HTTPException:
    return HTTPException(503, reason, {"Retry-After": "1"})
