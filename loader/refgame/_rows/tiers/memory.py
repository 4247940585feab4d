"""Rows kept in RAM or in GPU memory."""

import math
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._arrays import Bytes, Ints
from ..._errors import BackendError
from ..._kernels.devices.device import HOST, Device
from ..._kernels.located import LocatedRows, RowBlock, read_only_tensor
from ..._runtime.locks import Lock
from .tier import Tier

# Hashing gives each replica a share that is this near to the mean, all but certainly.
_STANDARD_DEVIATIONS = 4


class Budget:
    """The bytes that one catalog's stores may keep on one device."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.given_back: list[int] = []
        """The garbage collector adds to this at any moment, so it needs no lock."""
        self._granted = 0
        self._lock = Lock()

    @property
    def left(self) -> int:
        return self.size - self._granted + sum(self.given_back)

    def take(self, rows: int, row_bytes: int) -> int:
        """Grants as many of the rows as fit."""
        with self._lock:
            granted = max(0, min(rows, self.left // row_bytes))
            self._granted += granted * row_bytes
            return granted


class MemoryTier(Tier):
    """Keeps up to `most` rows in a device's memory: those that come first, for good.

    Games visit items in shuffled order, so no eviction policy would hit more often. And a row that
    never moves needs no lock to read.
    """

    def __init__(
        self, device: Device, budget: Budget, row_bytes: int, records: int, most: int
    ) -> None:
        self.is_on_host = device is HOST
        capacity = min(most, budget.left // row_bytes)
        try:
            memory = device.allocate(capacity * row_bytes)
        except device.out_of_memory as error:
            raise BackendError(
                f"{device} has no room for {capacity * row_bytes:,} bytes of images: "
                f"open the catalog with a lower `{'memory' if self.is_on_host else 'gpu_memory'}`"
            ) from error
        self._taken = [0]
        weakref.finalize(self, budget.given_back.extend, self._taken)
        if not self.is_on_host:
            # GPU memory is taken at once, but RAM only as its pages are first written.
            budget = Budget(budget.take(capacity, row_bytes) * row_bytes)
            self._taken[0] = budget.left
        self._device = device
        self._budget = budget
        self._row_bytes = row_bytes
        self._block = RowBlock(memory.view(capacity, row_bytes), self.is_on_host)
        self._addresses = np.zeros(records, np.int64)
        self._count = 0
        self._lock = Lock()

    @property
    def capacity(self) -> int:
        """The rows that it can hold, now that other tiers have taken their part of the budget."""
        return min(len(self._block.rows), self._count + self._budget.left // self._row_bytes)

    def locate(self, records: Ints) -> LocatedRows | None:
        return LocatedRows(self._addresses.take(records), [self._block]) if self._count else None

    def room(self, rows: int) -> int:
        return max(0, min(rows, self.capacity - self._count))

    def offer_on_device(self, records: Ints, rows: torch.Tensor) -> int:
        return 0 if self.is_on_host else self.offer(records, rows)

    def offer(self, records: Ints, rows: Bytes | torch.Tensor) -> int:
        with self._lock:
            capacity = len(self._block.rows)
            count = self._budget.take(min(len(records), capacity - self._count), self._row_bytes)
            # In one step, as a signal handler that takes a batch could come between two.
            start, self._count = self._count, self._count + count
            count = max(0, min(count, capacity - start))
            self.kept_bytes += count * self._row_bytes
            self._taken[0] = max(self._taken[0], self.kept_bytes)
        if count:
            self._device.write(self._block.rows[start : start + count], rows[:count])
            self._addresses[records[:count]] = self._block.addresses(start + np.arange(count))
        return count


class SpareRoom(Tier):
    """The part of a replica's memory tier that may keep rows which belong to other replicas.

    That tier keeps rows for good, so another's short outage could crowd its own rows out for ever.
    """

    def __init__(self, tier: MemoryTier, items: int) -> None:
        self._tier = tier
        self._items = items
        self._own_share = 0
        self._guests = 0
        self._lock = Lock()

    def reserve(self, replicas: int) -> None:
        """Sets aside the share of one of so many replicas."""
        mean = self._items / replicas
        share = math.ceil(mean + _STANDARD_DEVIATIONS * math.sqrt(mean))
        self._own_share = max(self._own_share, share)

    def locate(self, records: Ints) -> LocatedRows | None:
        return self._tier.locate(records)

    def offer(self, records: Ints, rows: Bytes) -> int:
        with self._lock:
            capacity = self._tier.capacity
            if capacity < self._items:
                spare = max(0, capacity - self._own_share - self._guests)
                records, rows = records[:spare], rows[:spare]
            kept = self._tier.offer(records, rows)
            self._guests += kept
            return kept


class ArrayTier(Tier):
    """The user's own array, whose rows already are what a kernel reads, and so need no copy."""

    def __init__(self, data: NDArray[Any]) -> None:
        self._block = RowBlock(read_only_tensor(data.reshape(len(data), -1).view(np.uint8)))

    def locate(self, records: Ints) -> LocatedRows:
        return LocatedRows(self._block.addresses(records), [self._block])

    def offer(self, records: Ints, rows: Bytes) -> int:
        return 0
