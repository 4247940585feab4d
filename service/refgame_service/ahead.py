"""Builds the next batch for a client that takes an epoch's steps in order.

The checksum is a header, so no byte of a reply can leave before all of it has been built. What can
overlap is building one step with sending the step before, and with the client's own work.
"""

import asyncio
from collections.abc import Callable, Hashable
from typing import NamedTuple

from .body import Body
from .building import Building
from .capacity import Capacity

_MOST_EPOCHS = 256


class _Expected(NamedTuple):
    building: Building
    expiry: asyncio.TimerHandle


class ReadAhead:
    """Each batch is built for one request. Only the event loop uses it, so it has no lock.

    `epoch` stands for all of a request but its step.
    """

    def __init__(self, capacity: Capacity, patience: float) -> None:
        self._capacity, self._patience = capacity, patience
        self._last_steps: dict[Hashable, int] = {}
        self._expected: dict[Hashable, _Expected] = {}

    def take(self, epoch: Hashable, step: int) -> tuple[Building | None, bool]:
        """The step if it was expected, and whether it follows the one before."""
        is_next = self._last_steps.pop(epoch, None) == step - 1
        self._last_steps[epoch] = step
        if len(self._last_steps) > _MOST_EPOCHS:
            del self._last_steps[next(iter(self._last_steps))]
        building = self._pop(epoch)
        # After a failure, the request tries again, since the cause may have passed.
        if building and (building.has_failed or not is_next):
            building.close()
            return None, is_next
        return building, is_next

    def expect(self, epoch: Hashable, step: int, size: int, build: Callable[[], Body]) -> None:
        """Starts on a step, unless it has been asked for meanwhile or the worker is busy."""
        is_due = self._last_steps.get(epoch) == step - 1 and epoch not in self._expected
        if is_due and self._capacity.has_spare(size):
            expiry = asyncio.get_running_loop().call_later(self._patience, self._drop, epoch)
            self._expected[epoch] = _Expected(Building(self._capacity, size, build), expiry)

    async def make_room(self, size: int) -> None:
        """A real request comes before any guess."""
        while self._expected and not self._capacity.has_room(size):
            if not (task := self._drop(next(iter(self._expected)))).done():
                await asyncio.wait([task])

    def _drop(self, epoch: Hashable) -> asyncio.Task[Body | None]:
        building = self._pop(epoch)
        assert building
        task = building.task
        building.close()
        return task

    def _pop(self, epoch: Hashable) -> Building | None:
        if not (expected := self._expected.pop(epoch, None)):
            return None
        expected.expiry.cancel()
        return expected.building
