"""Rows that are too dear to make twice, and that no other tier has room for."""

import mmap
import os
import tempfile
import weakref
from io import FileIO

import numpy as np
import torch

from ..._arrays import Bytes, Ints
from ..._kernels.located import LocatedRows, RowBlock
from ..._runtime.locks import Lock
from .tier import Tier


class SpillTier(Tier):
    """Keeps rows in a nameless temporary file, which only takes the room of those that it holds.

    A forked child reads its parent's file, but writes to one of its own, as the two would share
    the file's position.
    """

    def __init__(self, row_bytes: int, records: int) -> None:
        self._shape = (records, row_bytes)
        self._addresses = np.zeros(records, np.int64)
        self._files: dict[int, tuple[FileIO, RowBlock]] = {}
        self._lock = Lock()

    def locate(self, records: Ints) -> LocatedRows | None:
        addresses = self._addresses.take(records)
        blocks = [block for _, block in self._files.copy().values()]
        return LocatedRows(addresses, blocks) if blocks else None

    def offer(self, records: Ints, rows: Bytes) -> int:
        if self.problem or not len(records):
            return 0
        try:
            with self._lock:
                block = self._write(records, rows)
        except OSError as error:
            folder = tempfile.gettempdir()
            self.problem = (
                f"some rows are made again at each use, as {folder} takes no more: {error}"
            )
            return 0
        self._addresses[records] = block.addresses(records)
        return len(records)

    def _write(self, records: Ints, rows: Bytes) -> RowBlock:
        if os.getpid() not in self._files:
            self._files[os.getpid()] = self._open()
        file, block = self._files[os.getpid()]
        for record, row in zip(records.tolist(), rows, strict=True):
            # Not through the map, where a full disk would end the process.
            file.seek(record * len(row))
            if file.write(row.data) < len(row):
                raise OSError("its disk is full")
        return block

    def _open(self) -> tuple[FileIO, RowBlock]:
        file = tempfile.TemporaryFile(buffering=0, prefix="refgame-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.truncate(self._shape[0] * self._shape[1])
        memory = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
        return file, RowBlock(torch.from_numpy(memory.reshape(self._shape)))
