"""One data set's rows on disk, of one kind. Many processes may use them at once."""

import fcntl
import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import xxhash

from .._arrays import Bytes, Ints
from .._system.stamps import MISSING, Stamp, stamp_of
from .folder import IN_USE_SECONDS, CacheFolder
from .index import ENTRY, Identity, Index

# Others write too, so the folder's size is measured again after this much.
_BYTES_BETWEEN_MEASUREMENTS = 32 << 20


class Miss(NamedTuple):
    """What `write` must know about the moment before a record was read."""

    identity: Identity
    known_rows: int


class Reading(NamedTuple):
    slots: Ints
    """Each row's place in the file, or -1."""
    known_rows: int
    stamp: Stamp
    is_settled: bool
    """Whether the file had that stamp for long enough that any later write will change it."""


class RowFile:
    """Rows that are only ever appended, and an index to them. Only a checksum makes a row good."""

    def __init__(
        self, cache: CacheFolder, about: dict[str, str], row_bytes: int, records: int
    ) -> None:
        self._cache, self._about, self._records = cache, {"kind": "rows", **about}, records
        base = cache.base(self._about)
        self.path, self._index_path = base.with_suffix(".rows"), base.with_suffix(".index")
        self._row_bytes = row_bytes
        self._index = Index(self._index_path)
        self.problem: str | None = None
        """Why no more rows are written."""
        self._allowance = 0
        self._marked_at = -math.inf
        self._lock = threading.Lock()
        self._drop_if_mostly_stale()

    def read(self, identities: Sequence[Identity | None], out: Bytes) -> Reading:
        """Copies the sound rows to the front of `out`."""
        self._index.refresh()
        known_rows, stamp, is_settled = self._index.count, MISSING, False
        entries = [identity and self._index.find(identity.key) for identity in identities]
        slots, count = np.full(len(identities), -1), 0
        if any(entries):
            with suppress(OSError), open(self.path, "rb", buffering=0) as file:
                is_settled = (stamp := stamp_of(file.fileno())).is_settled()
                for place, (known, entry) in enumerate(zip(identities, entries, strict=True)):
                    if known and entry and self._copy(file.fileno(), known, *entry, out[count]):
                        slots[place], count = entry[0], count + 1
            self.mark_used()
        return Reading(slots, known_rows, stamp, is_settled)

    def write(self, misses: Sequence[Miss | None], rows: Bytes) -> None:
        """Adds `rows[i]` for each `misses[i]`. After a failure, it sets `problem` and stops."""
        new = [
            (miss, row, xxhash.xxh3_64_intdigest(row.data, miss.identity.seed))
            for miss, row in zip(misses, rows, strict=True)
            if miss and not self.problem
        ]
        if new:
            try:
                with self._lock:
                    self._reserve(len(new) * (self._row_bytes + ENTRY.itemsize))
                    self._append(new)
            except OSError as error:
                reason = error.strerror or error
                self.problem = f"nothing more is added to the cache in {self._cache.path}: {reason}"

    def mark_used(self) -> None:
        if time.monotonic() - self._marked_at > IN_USE_SECONDS / 10:
            self._marked_at = time.monotonic()
            with suppress(OSError):
                self._cache.describe(self._about)

    def _copy(self, file: int, identity: Identity, slot: int, checksum: int, row: Bytes) -> bool:
        if os.preadv(file, [row.data], slot * self._row_bytes) != self._row_bytes:
            return False
        return xxhash.xxh3_64_intdigest(row.data, identity.seed) == checksum

    def _reserve(self, size: int) -> None:
        if self._allowance < size:
            self._cache.describe(self._about)
            # Only a share of the room, as other processes may be measuring the same.
            self._allowance = min(self._cache.make_room(size) // 8, _BYTES_BETWEEN_MEASUREMENTS)
        self._allowance -= size

    def _append(self, new: list[tuple[Miss, Bytes, int]]) -> None:
        flags = os.O_WRONLY | os.O_CREAT
        with (
            open(os.open(self._index_path, flags, 0o666), "wb", buffering=0) as index,
            _locked(index.fileno()),
        ):
            self._index.refresh()
            if not (new := [added for added in new if not self._added_meanwhile(added[0])]):
                return
            with open(os.open(self.path, flags, 0o666), "wb", buffering=0) as file:
                # Past both ends, so that nothing is ever overwritten, whichever was cut short.
                ends = file.seek(0, os.SEEK_END) / self._row_bytes, self._index.count
                slot = math.ceil(max(ends))
                _write_at(file.fileno(), [row.data for _, row, _ in new], slot * self._row_bytes)
            entries = np.array([(miss.identity.key, checksum) for miss, _, checksum in new], ENTRY)
            _write_at(index.fileno(), [memoryview(entries.tobytes())], slot * ENTRY.itemsize)

    def _added_meanwhile(self, miss: Miss) -> bool:
        entry = self._index.find(miss.identity.key)
        return entry is not None and entry[0] >= miss.known_rows

    def _drop_if_mostly_stale(self) -> None:
        """Rows of changed or removed files stay in the file until they outnumber the others."""
        self._index.refresh()
        if self._index.count > 2 * self._records + 1000:
            with suppress(OSError):
                self._index_path.unlink()
                self.path.unlink()


@contextmanager
def _locked(file: int) -> Iterator[None]:
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if a fork has copied the file.


def _write_at(file: int, buffers: list[memoryview], offset: int) -> None:
    if os.pwritev(file, buffers, offset) != sum(buffer.nbytes for buffer in buffers):
        raise OSError("its disk is full")
