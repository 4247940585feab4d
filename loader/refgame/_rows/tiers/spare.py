"""Rows that a replica makes while it stands in for another."""

import math

from ..._arrays import Bytes, Ints
from ..._kernels.located import LocatedRows
from ..._runtime.locks import Lock
from .memory import MemoryTier
from .tier import Tier

# Hashing gives each replica a share that is this near to the mean, all but certainly.
_STANDARD_DEVIATIONS = 4


class SpareRoom(Tier):
    """A memory tier, without the room that the replica's own share of the items still needs.

    That tier keeps rows for good, so a short outage could crowd its own rows out for ever.
    """

    def __init__(self, tier: MemoryTier, items: int) -> None:
        self._tier, self._items, self._lock = tier, items, Lock()
        self._own_share, self._guests = 0, 0

    def reserve(self, replicas: int) -> None:
        """Sets aside the share of one of so many replicas."""
        mean = self._items / replicas
        share = math.ceil(mean + _STANDARD_DEVIATIONS * math.sqrt(mean))
        self._own_share = max(self._own_share, share)

    def locate(self, records: Ints) -> LocatedRows | None:
        return self._tier.locate(records)

    def is_empty(self) -> bool:
        return self._tier.is_empty()

    def offer(self, records: Ints, rows: Bytes) -> int:
        with self._lock:
            if (capacity := self._tier.capacity) < self._items:
                spare = max(0, capacity - self._own_share - self._guests)
                records, rows = records[:spare], rows[:spare]
            self._guests += (kept := self._tier.offer(records, rows))
            return kept
