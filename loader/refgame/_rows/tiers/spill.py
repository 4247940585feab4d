"""Rows that are too dear to make twice, and that no other tier has room for."""

import mmap
import os
import tempfile
import weakref

import numpy as np
import torch

from ..._arrays import Bytes, Ints
from ..._kernels.located import LocatedRows, RowBlock
from .tier import Tier


class SpillTier(Tier):
    """Keeps rows in a nameless temporary file, which only takes the room of those that it holds.

    A record has a fixed place there, so a forked child can only write what its parent would.
    """

    def __init__(self, row_bytes: int, records: int) -> None:
        self._shape = (records, row_bytes)
        self._addresses = np.zeros(records, np.int64)
        self._block: RowBlock | None = None

    def locate(self, records: Ints) -> LocatedRows | None:
        return LocatedRows(self._addresses.take(records), [self._block]) if self._block else None

    def offer(self, records: Ints, rows: Bytes) -> int:
        if self.problem or not len(records):
            return 0
        try:
            block = self._block = self._block or self._open()
            for record, row in zip(records.tolist(), rows, strict=True):
                # Not through the map, where a full disk would end the process.
                if os.pwrite(self._file.fileno(), row.data, record * len(row)) < len(row):
                    raise OSError("its disk is full")
        except OSError as error:
            folder = tempfile.gettempdir()
            self.problem = (
                f"some rows are made again at each use, as {folder} takes no more: {error}"
            )
            return 0
        self._addresses[records] = block.addresses(records)
        return len(records)

    def _open(self) -> RowBlock:
        self._file = tempfile.TemporaryFile(buffering=0, prefix="refgame-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(self._shape[0] * self._shape[1])
        memory = np.frombuffer(mmap.mmap(self._file.fileno(), 0), np.uint8)
        return RowBlock(torch.from_numpy(memory.reshape(self._shape)))
