"""One data set's rows on disk, of one kind. Many processes may use them at once."""

import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tenacity
from numpy.typing import NDArray

from ..._arrays import Bytes, Flags, Hashes, Ints
from ..._runtime.bulk import addresses_of, checksums, read_each
from ..._runtime.locks import Lock
from ..._runtime.stamps import MISSING, Stamp, Versions, stamp_of
from ..producers.producer import close_gaps
from .folder import IN_USE_SECONDS, CacheFolder
from .index import ENTRY_BYTES, Index
from .origins import ORIGIN, origins_of

# Others write too, so the folder's size is measured again after this much.
_BYTES_BETWEEN_MEASUREMENTS = 32 << 20
_SECONDS_BETWEEN_TRIES = 0.001
_WRITING = os.O_RDWR | os.O_CREAT | os.O_NONBLOCK

MISS = np.dtype(
    [("key", "u8"), ("seed", "u8"), ("inode", "i8"), ("known_rows", "i8"), ("time", "i8")]
)
"""What `write` must know about the moment before a record was read."""
Misses = NDArray[np.void]


class Listed(NamedTuple):
    """The rows that the index has for some versions. Their bytes are yet to be checked."""

    places: Ints
    """Whose rows they are, among those versions."""
    slots: Ints
    seeds: Hashes
    checksums: Hashes

    def where(self, is_wanted: Flags) -> "Listed":
        places, slots, seeds, sums = self
        return Listed(places[is_wanted], slots[is_wanted], seeds[is_wanted], sums[is_wanted])

    def are_sound(self, addresses: Ints, row_bytes: int) -> Flags:
        """Checks the rows, which lie at these addresses."""
        is_sound: Flags = checksums(addresses, row_bytes, self.seeds) == self.checksums
        return is_sound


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

    def count(self) -> int:
        """Catches up with other writers, and gives the number of rows that the index lists."""
        self._index.refresh()
        return self._index.count

    def find(self, versions: Versions) -> Listed:
        """The rows that were made from the very files that these versions are of."""
        slots, sums = self._index.find(versions.keys)
        places = np.flatnonzero((slots >= 0) & (versions.keys != 0))
        listed = Listed(places, slots[places], versions.seeds[places], sums[places])
        if not len(places):
            return listed
        is_same = np.zeros(len(places), bool)
        with suppress(OSError), origins_of(self.path) as origins:
            is_same = versions.were_seen(places, *origins.read(listed.slots, listed.checksums))
            self.mark_used()
        return listed.where(is_same)

    def copy(self, listed: Listed, out: Bytes) -> tuple[Listed, Stamp]:
        """Copies the sound rows to the front of `out`, and tells which those are.

        It also gives the file's stamp, unless a write may since have left that as it was.
        """
        rows = out[: len(listed.slots)]
        is_sound = np.zeros(len(rows), bool)
        stamp = MISSING
        with suppress(OSError), open(self.path, "rb", buffering=0) as file:
            stamp = stamp_of(file.fileno())
            if not stamp.is_settled():
                stamp = MISSING
            is_whole = read_each(file.fileno(), listed.slots * self._row_bytes, rows)
            is_sound = is_whole & listed.are_sound(addresses_of(rows), self._row_bytes)
        close_gaps(rows, is_sound)
        return listed.where(is_sound), stamp

    def write(self, misses: Misses, rows: Bytes) -> bool:
        """Adds `rows[i]` for each `misses[i]`, if it can. A failure sets `problem` for good."""
        if self.problem or not len(misses):
            return False
        rows = np.ascontiguousarray(rows)
        sums = checksums(addresses_of(rows), self._row_bytes, misses["seed"])
        try:
            with self._lock:
                self._reserve(len(rows) * (self._row_bytes + ENTRY_BYTES + ORIGIN.size))
                self._append_when_free(partial(self._append_if_free, misses, sums, rows))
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

    def _reserve(self, size: int) -> None:
        if self._allowance < size:
            self._cache.describe(self._about)
            # Only a share of the room, as other processes may be measuring the same.
            self._allowance = min(self._cache.make_room(size) // 8, _BYTES_BETWEEN_MEASUREMENTS)
        self._allowance -= size

    def _append_when_free(self, append_if_free: Callable[[], bool]) -> None:
        """Waits a little for other processes.

        One that outlasts the wait may be stopped for good, so later writes try only once.
        """
        if append_if_free():  # Setting tenacity up takes longer than a small write.
            self._is_blocked = False
            return
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda is_done: not is_done),
            wait=tenacity.wait_fixed(_SECONDS_BETWEEN_TRIES),
            stop=tenacity.stop_after_delay(0 if self._is_blocked else self._cache.patience),
            retry_error_callback=lambda _: False,
        )
        self._is_blocked = not retrying(append_if_free)

    def _append_if_free(self, misses: Misses, sums: Hashes, rows: Bytes) -> bool:
        # tenacity would keep an error in a reference cycle, and with it the rows' memory.
        try:
            self._append(misses, sums, rows)
        except BlockingIOError:
            return False
        return True

    def _append(self, misses: Misses, sums: Hashes, rows: Bytes) -> None:
        """Raises `BlockingIOError` while another process writes, or reads under a lease."""
        with _open_to_write(self._index_path) as index, _locked(index.fileno()):
            self._index.refresh()
            # Another thread or process may have added some of them since they were missed.
            is_new = self._index.find(misses["key"])[0] < misses["known_rows"]
            if not is_new.all():
                misses, sums, rows = misses[is_new], sums[is_new], rows[is_new]
            if not len(misses):
                return
            with _open_to_write(self.path) as file, origins_of(self.path, _WRITING) as origins:
                # Start past the ends of both files. Either may have been cut short, and nothing
                # must ever be overwritten.
                rows_in_file = math.ceil(file.seek(0, os.SEEK_END) / self._row_bytes)
                slot = max(rows_in_file, self._index.count)
                origins.write(slot, sums, misses["inode"], misses["time"])
                _write_at(file.fileno(), rows, slot * self._row_bytes)
            entries = np.array([misses["key"], sums], "<u8").T.copy()
            _write_at(index.fileno(), entries, slot * ENTRY_BYTES)
            self._index.add(slot, entries)

    def _drop_if_mostly_stale(self) -> None:
        """Rows of changed or removed files stay in the file until they outnumber the others."""
        if self.count() > 2 * self._records + 1000:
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


def _write_at(file: int, array: Bytes | Hashes, offset: int) -> None:
    data = array.data.cast("B")
    while data:  # The system may take less than all. If the disk is full, the next call raises.
        written = os.pwrite(file, data, offset)
        data = data[written:]
        offset += written
