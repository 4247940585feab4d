"""The index of a file of rows: entry i holds the key and the checksum of row i."""

import os
from pathlib import Path

import numpy as np

from ..._arrays import Hashes, Ints
from ..._runtime.locks import Lock

ENTRY_BYTES = 16
# New entries go into a dict, which is quick to add to, but too large for a million rows. Past this
# many, all entries are read again into sorted arrays.
_MOST_UNSORTED = 50_000


class Index:
    """What this process has read of the file. It is only ever a hint: checksums decide."""

    _recent: dict[int, tuple[int, int]]
    """The slot and checksum of each key that was added since the last sorting."""
    _sorted: tuple[Hashes, Ints, Hashes]
    """Keys, slots and checksums, which are only ever replaced together."""

    def __init__(self, path: Path) -> None:
        self._path = os.fspath(path)
        self._lock = Lock()
        self._forget(None)

    def find(self, keys: Hashes) -> tuple[Ints, Hashes]:
        """The slot and checksum of each key's latest row. The slot is -1 if it has none."""
        with self._lock:
            known, known_slots, known_checksums = self._sorted
            recent = self._recent
        slots = np.full(len(keys), -1)
        checksums = np.zeros(len(keys), np.uint64)
        if len(known):
            at = known.searchsorted(keys, "right") - 1
            slots = np.where(known[at] == keys, known_slots[at], -1)
            checksums = known_checksums[at]
        if recent:
            for place, entry in enumerate(map(recent.get, keys.tolist())):
                if entry:
                    slots[place], checksums[place] = entry
        return slots, checksums

    def refresh(self) -> None:
        """Reads what has been added since."""
        with self._lock:
            try:
                status = os.stat(self._path)
                count = status.st_size // ENTRY_BYTES
                if status.st_ino != self._inode or count < self.count:  # Replaced, or cut short.
                    self._forget(status.st_ino)
                if len(self._recent) + count - self.count > _MOST_UNSORTED:
                    self.add(0, self._read(0, count))
                elif count > self.count:
                    self.add(self.count, self._read(self.count, count))
            except OSError:
                self._forget(None)

    def add(self, start: int, entries: Hashes) -> None:
        """Notes the `[key, checksum]` entries that the file has from this slot on."""
        with self._lock:
            keys, checksums = entries.T
            if start:
                places = enumerate(checksums.tolist(), start)
                self._recent.update(zip(keys.tolist(), places, strict=True))
            else:
                slots = np.argsort(keys, kind="stable")
                self._sorted = keys[slots], slots, checksums[slots]
                self._recent = {}
            self.count = start + len(entries)

    def _read(self, start: int, end: int) -> Hashes:
        with open(self._path, "rb") as file:
            file.seek(start * ENTRY_BYTES)
            data = file.read((end - start) * ENTRY_BYTES)
        return np.frombuffer(data, "<u8", len(data) // ENTRY_BYTES * 2).reshape(-1, 2)

    def _forget(self, inode: int | None) -> None:
        self.count = 0
        self._inode = inode
        self._recent = {}
        self._sorted = np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros(0, np.uint64)
