"""Rows kept in the disk cache."""

import math
import mmap
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from ..._arrays import Bytes, Ints
from ..._kernels.located import LocatedRows, RowBlock, RowsChanged, read_only_tensor
from ..._runtime.locks import Lock
from ..._runtime.stamps import Versions, file_clock
from ..disk_cache.claims import Claims
from ..disk_cache.folder import CacheFolder
from ..disk_cache.lease import Lease
from ..disk_cache.row_file import MISS, Listed, RowFile
from ..producers.producer import Filled
from .tier import Tier

# Reading is so quick that small chunks would spend their time passing the GIL around.
_MOST_ROWS_PER_READ = 128
_MOST_BYTES_PER_READ = 8 << 20
# Writers wait while rows are checked in place, so that must not take long.
_MOST_ROWS_PER_CHECK = 2048
_MOST_BYTES_PER_CHECK = 32 << 20
# Writers come and go within this time. Refused leases for longer mean a file system without any.
_SECONDS_WITHOUT_A_LEASE = 1.0


class DiskTier(Tier):
    """Keeps rows between runs, and shares them among a node's processes.

    A row's checksum is tested before its first use. From then on kernels read it in place, through
    a memory map, for as long as the file stays unchanged.
    """

    is_durable = True

    def __init__(
        self,
        cache: CacheFolder,
        about: dict[str, str],
        row_bytes: int,
        records: int,
        versions: Callable[[Ints], Versions],
    ) -> None:
        self._file = RowFile(cache, about, row_bytes, records)
        self._row_bytes = row_bytes
        self._records = records
        self._versions = versions
        self.chunk_size = max(1, min(_MOST_ROWS_PER_READ, _MOST_BYTES_PER_READ // row_bytes))
        self.rows_per_check = max(1, min(_MOST_ROWS_PER_CHECK, _MOST_BYTES_PER_CHECK // row_bytes))
        self._misses = np.zeros(records, MISS)
        """For each record, as of its last `fill`."""
        self._mapped: _MappedRows | None = None
        self._mapped_at = -math.inf
        self._lock = Lock()

    def locate(self, records: Ints) -> LocatedRows | None:
        mapped = self._mapped
        if mapped and not mapped.is_stale:
            return LocatedRows(mapped.checked.take(records), [mapped])
        return None

    def claims(self) -> Claims:
        return Claims(self._file.path.with_suffix(".claims"))

    def check(self, records: Ints) -> Mapping[str, int]:
        mapped = self._map() if self._file.count() else None
        if not mapped or not mapped.lease.stamp.is_settled():
            return {}
        listed = self._file.find(self._versions(records))
        listed = listed.where(listed.slots < len(mapped.rows))
        try:
            with mapped:
                is_sound = listed.are_sound(mapped.addresses(listed.slots), self._row_bytes)
            mapped.confirm()
        except RowsChanged:
            return {}
        return {"from_disk": self._mark(mapped, records, listed.where(is_sound))}

    def fill(self, records: Ints, out: Bytes) -> Filled:
        # Versions are taken before the producer reads, so a later change cannot hide behind them.
        misses = np.empty(len(records), MISS)
        misses["time"] = file_clock()
        versions = self._versions(records)
        misses["key"], misses["seed"], misses["inode"], _ = versions
        misses["known_rows"] = self._file.count()
        self._misses[records] = misses
        listed = self._file.find(versions)
        if not len(listed.places):
            return Filled(records[:0])

        listed, stamp = self._file.copy(listed, out)
        found = records[listed.places]
        mapped = self._map()
        count = len(found)
        if mapped and mapped.lease.stamp == stamp:
            count = self._mark(mapped, records, listed)
        is_shared = time.monotonic() - self._mapped_at < _SECONDS_WITHOUT_A_LEASE
        return Filled(found, counts={"from_disk": count}, is_shared=is_shared)

    def offer(self, records: Ints, rows: Bytes) -> int:
        if self.problem:
            return 0
        misses = self._misses[records]
        # A file that changed while it was read may change back, so its row is not kept.
        now = self._versions(records)
        is_same = (now.keys != 0) & (now.keys == misses["key"]) & (now.inodes == misses["inode"])
        are_all_same = is_same.all()
        if not are_all_same:
            misses, rows = misses[is_same], rows[is_same]
        is_written = self._file.write(misses, rows)
        self.problem = self._file.problem
        return len(records) if is_written and are_all_same else 0

    def _map(self) -> "_MappedRows | None":
        """The file as it is now, if it can be read in place."""
        with suppress(OSError, ValueError, RowsChanged), self._lock:
            mapped = self._mapped
            if not mapped or mapped.is_stale or not mapped.lease.is_current():
                mapped = self._mapped = _MappedRows(self._file, self._row_bytes, self._records)
            with mapped:  # Rows stay out of RAM only where a lease can really be had.
                self._mapped_at = time.monotonic()
            return mapped
        return None

    def _mark(self, mapped: "_MappedRows", records: Ints, sound: Listed) -> int:
        """Lets kernels read these rows in place, and gives the number of new ones."""
        found = records[sound.places]
        with self._lock:
            known = np.count_nonzero(mapped.checked[found])
            mapped.checked[found] = mapped.addresses(sound.slots)
        return len(found) - int(known)


class _MappedRows(RowBlock):
    """The file as it was at one moment."""

    can_change = True

    def __init__(self, file: RowFile, row_bytes: int, records: int) -> None:
        self._file = file
        self.lease = Lease(file.path)
        count = self.lease.stamp.size // row_bytes
        mapped = mmap.mmap(self.lease.file, count * row_bytes, access=mmap.ACCESS_READ)
        super().__init__(
            read_only_tensor(np.frombuffer(mapped, np.uint8).reshape(count, row_bytes))
        )
        self.checked = np.zeros(records, np.int64)
        """The address of each record whose row has passed its checksum."""

    def __enter__(self) -> None:
        self._require(self.lease.acquire())

    def __exit__(self, *_: object) -> None:
        self.lease.let_go()

    def confirm(self) -> None:
        # The system takes a lease away from a process that has been stopped for long.
        self._require(self.lease.is_current())
        self._file.mark_used()

    def _require(self, is_sound: bool) -> None:
        if not is_sound:
            self.is_stale = True
            raise RowsChanged
