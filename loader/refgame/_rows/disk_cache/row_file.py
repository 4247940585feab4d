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
import tenacity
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
    """What `read` found, and the state of the file at that moment."""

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

    @property
    def origin(self) -> tuple[int, int, int]:
        return self.checksum, self.miss.version.inode, self.miss.time


class RowFile:
    """Rows that are only ever appended, and an index to them. Only a checksum makes a row good."""

    def __init__(
        self, cache: CacheFolder, about: dict[str, str], row_bytes: int, records: int
    ) -> None:
        self._cache = cache
        self._about = {"kind": "rows", **about}
        self._records = records
        base = cache.base(self._about)
        self.path = base.with_suffix(".rows")
        self._index_path = base.with_suffix(".index")
        self._row_bytes = row_bytes
        self._index = Index(self._index_path)
        self.problem: str | None = None
        """Why no more rows are written."""
        self._allowance = 0
        """The bytes that may be written before the folder is measured again."""
        self._is_blocked = False
        """Whether another process was in the way for all of the last write."""
        self._marked_at = -math.inf
        self._lock = Lock()
        self._drop_if_mostly_stale()

    def read(self, versions: Sequence[Version | None], out: Bytes) -> Reading:
        """Copies the sound rows to the front of `out`."""
        self._index.refresh()
        known_rows = self._index.count
        stamp = MISSING
        is_settled = False
        slots = np.full(len(versions), -1)
        copied = 0
        with (
            suppress(OSError),
            open(self.path, "rb", buffering=0) as file,
            origins_of(self.path) as origins,
        ):
            stamp = stamp_of(file.fileno())
            is_settled = stamp.is_settled()
            for place, version in enumerate(versions):
                if version is None:
                    continue
                key, seed = Identity.of(version.text)
                entry = self._index.find(key)
                if entry is None:
                    continue
                slot, checksum = entry
                if not origins.vouch_for(slot, checksum, version):
                    continue
                if self._copy(file.fileno(), seed, slot, checksum, out[copied]):
                    slots[place] = slot
                    copied += 1
            self.mark_used()
        return Reading(slots, known_rows, stamp, is_settled)

    def write(self, misses: Sequence[Miss | None], rows: Bytes) -> bool:
        """Adds `rows[i]` for each `misses[i]`, if it can. A failure sets `problem` for good."""
        if self.problem:
            return False
        new = [_NewRow.of(miss, row) for miss, row in zip(misses, rows, strict=True) if miss]
        if not new:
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
        """Keeps other processes from evicting this entry."""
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
        """Waits a little for other processes.

        One that outlasts the wait may be stopped for good, so later writes try only once.
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda is_done: not is_done),
            wait=tenacity.wait_fixed(_SECONDS_BETWEEN_TRIES),
            stop=tenacity.stop_after_delay(0 if self._is_blocked else self._cache.patience),
            retry_error_callback=lambda _: False,
        )
        self._is_blocked = not retrying(self._append_if_free, new)

    def _append_if_free(self, new: list[_NewRow]) -> bool:
        # tenacity would keep an error in a reference cycle, and with it the rows' memory.
        try:
            self._append(new)
        except BlockingIOError:
            return False
        return True

    def _append(self, new: list[_NewRow]) -> None:
        """Raises `BlockingIOError` while another process writes, or reads under a lease."""
        with _open_to_write(self._index_path) as index, _locked(index.fileno()):
            self._index.refresh()
            new = [added for added in new if not self._added_meanwhile(added)]
            if not new:
                return
            with _open_to_write(self.path) as file, origins_of(self.path, _WRITING) as origins:
                # Start past the ends of both files. Either may have been cut short, and nothing
                # must ever be overwritten.
                rows_in_file = math.ceil(file.seek(0, os.SEEK_END) / self._row_bytes)
                slot = max(rows_in_file, self._index.count)
                origins.write(slot, [added.origin for added in new])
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
    # This is `FileIO(os.open(...))`. Lazy `map`s make both calls from C, so Ctrl-C cannot come
    # between them. That would leave the file open for good, and no process could lease it.
    descriptors = map(os.open, [path], [_WRITING], [0o666])
    files = map(partial(FileIO, mode="w"), descriptors)
    return next(files)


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
        size = sum(buffer.nbytes for buffer in some)
        if os.pwritev(file, some, offset) != size:
            raise OSError("its disk is full")
        offset += size
