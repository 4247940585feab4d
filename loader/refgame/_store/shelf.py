"""Rows kept in RAM or in GPU memory."""

import math
import threading

import numpy as np
import torch

from .._arrays import Ints
from .._errors import BackendError
from .._system.devices import Writer, copy_rows
from .source import RowSource


class Budget:
    """The bytes that one catalog's stores may keep on one device."""

    def __init__(self, size: int) -> None:
        self.left = size
        self._lock = threading.Lock()

    def take(self, rows: int, row_bytes: int) -> int:
        """Grants as many of the rows as fit."""
        with self._lock:
            granted = min(rows, self.left // row_bytes)
            self.left -= granted * row_bytes
            return granted


class Shelf:
    """Keeps the rows that come first, for good.

    Games visit items in shuffled order, so no eviction policy would hit more often. And a row that
    never moves needs no lock to read.
    """

    def __init__(
        self, source: RowSource, records: int, most: int, device: torch.device, budget: Budget
    ) -> None:
        self.row_bytes = math.prod(source.row_shape) * source.dtype.itemsize
        self.writer = Writer(device)
        capacity = min(most, budget.left // self.row_bytes)
        try:
            self.rows = self.writer.empty((capacity, *source.row_shape), source.dtype)
        except (MemoryError, torch.cuda.OutOfMemoryError) as error:
            raise BackendError(
                f"{device} has no room for {capacity * self.row_bytes:,} bytes of images: "
                "open the catalog with a lower `memory`"
            ) from error
        if device.type == "cuda":
            # GPU memory is taken at once, but RAM only as its pages are first written.
            budget = Budget(budget.take(capacity, self.row_bytes) * self.row_bytes)
        self.slots = np.full(records, -1, np.int64)
        self.count = 0
        self._budget = budget
        self._lock = threading.Lock()

    def keep(self, records: Ints, rows: torch.Tensor) -> int:
        """Copies in as many of the rows as there is room for, and gives their number."""
        with self._lock:
            start = self.count
            count = self._budget.take(min(len(records), len(self.rows) - start), self.row_bytes)
            self.count += count
        if count:
            with self.writer.writing():
                copy_rows(self.rows[start : start + count], rows[:count])
            self.slots[records[:count]] = np.arange(start, start + count)
        return count
