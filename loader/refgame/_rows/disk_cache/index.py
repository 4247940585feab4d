"""The index of a file of rows: entry i holds the key and the checksum of row i."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from ..._runtime.locks import Lock

ENTRY = np.dtype([("key", "<u8"), ("checksum", "<u8")])
# New entries go into a dict, which is quick to add to, but too large for a million rows. Past this
# many, all entries are read again into sorted arrays.
_MOST_UNSORTED = 50_000


class Identity(NamedTuple):
    """Names one version of one record."""

    key: int
    seed: int
    """Seeds the row's checksum, so that a row passes only as this record's."""

    @classmethod
    def of(cls, version: str) -> "Identity":
        digest = xxhash.xxh3_128_intdigest(version.encode(errors="surrogateescape"))
        return cls(*divmod(digest, 2**64))


class Index:
    """What this process has read of the file. It is only ever a hint: checksums decide."""

    _recent: dict[int, tuple[int, int]]
    """The slot and checksum of each key that was added since the last sorting."""
    _sorted: Sequence[Sequence[int]]
    """Keys, slots and checksums, which are only ever replaced together."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = Lock()
        self._forget(None)

    def find(self, key: int) -> tuple[int, int] | None:
        """The slot and checksum of the key's latest row."""
        with self._lock:
            if key in self._recent:
                return self._recent[key]
            keys, slots, checksums = self._sorted
            at = bisect_right(keys, key) - 1  # NumPy's search would hand the GIL over each time.
            if at < 0 or keys[at] != key:
                return None
            return slots[at], checksums[at]

    def refresh(self) -> None:
        """Reads what has been added since."""
        with self._lock:
            try:
                status = os.stat(self._path)
                count = status.st_size // ENTRY.itemsize
                if status.st_ino != self._inode or count < self.count:  # Replaced, or cut short.
                    self._forget(status.st_ino)
                new = count - self.count
                if new > 0:
                    self._read(0 if len(self._recent) + new > _MOST_UNSORTED else self.count)
            except OSError:
                self._forget(None)

    def _read(self, start: int) -> None:
        with open(self._path, "rb") as file:
            file.seek(start * ENTRY.itemsize)
            data = file.read()
        entries = np.frombuffer(data, ENTRY, len(data) // ENTRY.itemsize)
        if start:
            for slot, (key, checksum) in enumerate(entries.tolist(), start):
                self._recent[key] = slot, checksum
        else:
            slots = np.argsort(entries["key"], kind="stable")
            keys = entries["key"][slots].astype(np.uint64)
            checksums = entries["checksum"][slots].astype(np.uint64)
            self._sorted = keys.data, slots.data, checksums.data
            self._recent = {}
        self.count = start + len(entries)

    def _forget(self, inode: int | None) -> None:
        self.count = 0
        self._inode = inode
        self._recent = {}
        self._sorted = (), (), ()
