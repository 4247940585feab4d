"""A body on its way, with the share of the capacity that it holds."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack

from starlette.types import Receive

from .body import Body
from .capacity import Capacity


class Building:
    """Reserves its bytes and starts at once. They stay reserved until `close`."""

    def __init__(self, capacity: Capacity, size: int, build: Callable[[], Body]) -> None:
        self._reservation, self._is_unwanted = ExitStack(), asyncio.Event()
        self._reservation.enter_context(capacity.reserve(size))
        self.task = asyncio.create_task(capacity.run(build, self._is_unwanted))

    @property
    def has_failed(self) -> bool:
        return self.task.done() and (self.task.cancelled() or self.task.exception() is not None)

    async def result(self, receive: Receive) -> Body | None:
        """None if the client goes."""

        async def watch_client() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._is_unwanted.set()

        if self.task.done():
            return self.task.result()
        watcher = asyncio.create_task(watch_client())
        try:
            return await self.task
        finally:
            watcher.cancel()

    def close(self) -> None:
        """Work that has begun keeps its bytes until it stops."""
        self._is_unwanted.set()
        if self.task.done():
            self._release()
        else:
            self.task.add_done_callback(lambda _: self._release())

    def _release(self) -> None:
        if not self.task.cancelled():
            self.task.exception()  # Or asyncio would log one that nobody has asked for.
        del self.task  # An error's traceback leads back here, and such a cycle would keep buffers.
        self._reservation.close()
