"""Which file each cached row was made from, and when: what the index has no room for."""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._runtime.stamps import Version, first_written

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
        magic, version, began = self._entry(0)
        self._has_head = (magic, version) == (_MAGIC, _VERSION)
        self._began = began if self._has_head else first_written(rows)

    def vouch_for(self, slot: int, checksum: int, version: Version) -> bool:
        """Whether the row in this slot was made from the very file that `version` is of."""
        own_checksum, inode, time = self._entry(slot + 1)
        if own_checksum == checksum:
            return version.was_seen(inode, time)
        return version.was_seen(0, self._began)

    def write(self, slot: int, entries: Sequence[tuple[int, int, int]]) -> None:
        if self._file is None:  # The folder has just been removed.
            return
        if not self._has_head:
            os.pwrite(self._file, ORIGIN.pack(_MAGIC, _VERSION, self._began), 0)
        data = b"".join(ORIGIN.pack(*entry) for entry in entries)
        os.pwrite(self._file, data, (slot + 1) * ORIGIN.size)

    def _entry(self, at: int) -> tuple[int, ...]:
        data = b"" if self._file is None else os.pread(self._file, ORIGIN.size, at * ORIGIN.size)
        return ORIGIN.unpack(data.ljust(ORIGIN.size, b"\0"))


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
