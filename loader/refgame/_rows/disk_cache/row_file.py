"""One data set's rows on disk, of one kind. Many processes may use them at once."""

import fcntl
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from ..._arrays import Bytes, Ints
from ..._runtime.locks import Lock
from ..._runtime.stamps import MISSING, Stamp, Version, stamp_of
from .folder import IN_USE_SECONDS, CacheFolder
from .index import ENTRY, Identity, Index
from .origins import ORIGIN, origins_of

# Others write too, so the folder's size is measured again after this much.
_BYTES_BETWEEN_MEASUREMENTS = 32 << 20
_SECONDS_BETWEEN_TRIES = 0.001
_WRITING = os.O_RDWR | os.O_CREAT | os.O_NONBLOCK
_BUFFERS_PER_CALL = 1024  # The most that the system takes.


class Miss(NamedTuple):
    """What `write` must know about the moment before a record was read."""

    version: Version
    known_rows: int
    time: int


class Reading(NamedTuple):
    slots: Ints
    """Each row's place in the file, or -1."""
    known_rows: int
    stamp: Stamp
    is_settled: bool
    """Whether the file had that stamp for long enough that any later write will change it."""


class _NewRow(NamedTuple):
    miss: Miss
    row: Bytes
    key: int
    checksum: int

    @classmethod
    def of(cls, miss: Miss, row: Bytes) -> "_NewRow":
        key, seed = Identity.of(miss.version.text)
        return cls(miss, row, key, xxhash.xxh3_64_intdigest(row.data, seed))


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
        self._allowance, self._is_blocked = 0, False
        self._marked_at = -math.inf
        self._lock = Lock()
        self._drop_if_mostly_stale()

    def read(self, versions: Sequence[Version | None], out: Bytes) -> Reading:
        """Copies the sound rows to the front of `out`."""
        self._index.refresh()
        known_rows, stamp, is_settled = self._index.count, MISSING, False
        slots, count = np.full(len(versions), -1), 0
        with (
            suppress(OSError),
            open(self.path, "rb", buffering=0) as file,
            origins_of(self.path) as origins,
        ):
            is_settled = (stamp := stamp_of(file.fileno())).is_settled()
            for place, version in enumerate(versions):
                key, seed = Identity.of(version.text if version else "")
                if (
                    version
                    and (entry := self._index.find(key))
                    and origins.vouch_for(*entry, version)
                    and self._copy(file.fileno(), seed, *entry, out[count])
                ):
                    slots[place], count = entry[0], count + 1
            self.mark_used()
        return Reading(slots, known_rows, stamp, is_settled)

    def write(self, misses: Sequence[Miss | None], rows: Bytes) -> bool:
        """Adds `rows[i]` for each `misses[i]`, if it can. A failure sets `problem` for good."""
        pairs = zip(misses, rows, strict=True)
        if self.problem or not (new := [_NewRow.of(miss, row) for miss, row in pairs if miss]):
            return False
        try:
            with self._lock:
                self._reserve(len(new) * (self._row_bytes + ENTRY.itemsize + ORIGIN.size))
                self._append_when_free(new)
        except OSError as error:
            reason = error.strerror or error
            self.problem = f"nothing more is added to the cache in {self._cache.path}: {reason}"
        return not (self.problem or self._is_blocked)

    def mark_used(self) -> None:
        if time.monotonic() - self._marked_at > IN_USE_SECONDS / 10:
            self._marked_at = time.monotonic()
            with suppress(OSError):
                self._cache.describe(self._about)

    def _copy(self, file: int, seed: int, slot: int, checksum: int, row: Bytes) -> bool:
        if os.preadv(file, [row.data], slot * self._row_bytes) != self._row_bytes:
            return False
        return xxhash.xxh3_64_intdigest(row.data, seed) == checksum

    def _reserve(self, size: int) -> None:
        if self._allowance < size:
            self._cache.describe(self._about)
            # Only a share of the room, as other processes may be measuring the same.
            self._allowance = min(self._cache.make_room(size) // 8, _BYTES_BETWEEN_MEASUREMENTS)
        self._allowance -= size

    def _append_when_free(self, new: list[_NewRow]) -> None:
        """Whoever is in the way may be stopped for good. Then rows are dropped without a wait."""
        give_up_at = -math.inf if self._is_blocked else time.monotonic() + self._cache.patience
        while True:
            try:
                self._append(new)
            except BlockingIOError:
                self._is_blocked = time.monotonic() > give_up_at
                if self._is_blocked:
                    return
                time.sleep(_SECONDS_BETWEEN_TRIES)
            else:
                self._is_blocked = False
                return

    def _append(self, new: list[_NewRow]) -> None:
        """Raises `BlockingIOError` while another process writes, or reads under a lease."""
        with _open_to_write(self._index_path) as index, _locked(index.fileno()):
            self._index.refresh()
            if not (new := [added for added in new if not self._added_meanwhile(added)]):
                return
            with _open_to_write(self.path) as file, origins_of(self.path, _WRITING) as origins:
                # Past both ends, so that nothing is ever overwritten, whichever was cut short.
                ends = file.seek(0, os.SEEK_END) / self._row_bytes, self._index.count
                slot = math.ceil(max(ends))
                origins.write(slot, [(a.checksum, a.miss.version.inode, a.miss.time) for a in new])
                _write_at(file.fileno(), [added.row.data for added in new], slot * self._row_bytes)
            entries = np.array([(added.key, added.checksum) for added in new], ENTRY)
            _write_at(index.fileno(), [memoryview(entries.tobytes())], slot * ENTRY.itemsize)

    def _added_meanwhile(self, added: _NewRow) -> bool:
        entry = self._index.find(added.key)
        return entry is not None and entry[0] >= added.miss.known_rows

    def _drop_if_mostly_stale(self) -> None:
        """Rows of changed or removed files stay in the file until they outnumber the others."""
        self._index.refresh()
        if self._index.count > 2 * self._records + 1000:
            with suppress(OSError):
                for suffix in (".index", ".rows", ".origins"):
                    self.path.with_suffix(suffix).unlink()


def _open_to_write(path: Path) -> FileIO:
    # Chained by `map`, so that Ctrl-C cannot come between the two calls. It would leave the file
    # open for good, and then no process would get a lease on it.
    return next(map(partial(FileIO, mode="w"), map(os.open, [path], [_WRITING], [0o666])))


@contextmanager
def _locked(file: int) -> Iterator[None]:
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if a fork has copied the file.


def _write_at(file: int, buffers: list[memoryview], offset: int) -> None:
    for start in range(0, len(buffers), _BUFFERS_PER_CALL):
        some = buffers[start : start + _BUFFERS_PER_CALL]
        if os.pwritev(file, some, offset) != (size := sum(buffer.nbytes for buffer in some)):
            raise OSError("its disk is full")
        offset += size
