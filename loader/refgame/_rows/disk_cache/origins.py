"""Which file each cached row was made from, and when: what the index has no room for."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ..._arrays import Hashes, Ints
from ..._runtime.bulk import read_each
from ..._runtime.stamps import first_written

ORIGIN = struct.Struct("<QQq")
"""A row's checksum, its file's inode, and a time before that file was read."""
_MAGIC = int.from_bytes(b"rgorigin", "little")
_VERSION = 1


class Origins:
    """Entry i + 1 is the origin of row i.

    Entry 0 is the head. It tells when the file of rows was begun, which stands in as the time of
    any row that has no entry, such as one from refgame 0.1.
    """

    def __init__(self, file: int | None, rows: Path) -> None:
        self._file = file
        head = b"" if file is None else os.pread(file, ORIGIN.size, 0)
        magic, version, began = ORIGIN.unpack(head.ljust(ORIGIN.size, b"\0"))
        self._has_head = (magic, version) == (_MAGIC, _VERSION)
        self._began = began if self._has_head else first_written(rows)

    def read(self, slots: Ints, checksums: Hashes) -> tuple[Ints, Ints]:
        """For the rows in these slots, each file's inode or 0, and a time before it was read."""
        entries = np.zeros((len(slots), 3), "<i8")
        if self._file is not None:
            read_each(self._file, (slots + 1) * ORIGIN.size, entries.view(np.uint8))
        own_checksums, inodes, times = entries.T
        has_entry = own_checksums == checksums.view(np.int64)
        return np.where(has_entry, inodes, 0), np.where(has_entry, times, self._began)

    def write(self, slot: int, checksums: Hashes, inodes: Ints, times: Ints) -> None:
        if self._file is None:  # The folder has just been removed.
            return
        if not self._has_head:
            os.pwrite(self._file, ORIGIN.pack(_MAGIC, _VERSION, self._began), 0)
        entries = np.array([checksums.view(np.int64), inodes, times], "<i8").T
        os.pwrite(self._file, entries.tobytes(), (slot + 1) * ORIGIN.size)


@contextmanager
def origins_of(rows: Path, flags: int = os.O_RDONLY) -> Iterator[Origins]:
    file = None
    with suppress(FileNotFoundError):
        file = os.open(rows.with_suffix(".origins"), flags, 0o666)
    try:
        yield Origins(file, rows)
    finally:
        if file is not None:
            os.close(file)
