"""Rows kept in the disk cache."""

import math
import mmap
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..._arrays import Bytes, Ints
from ..._kernels.located import LocatedRows, RowBlock, RowsChanged, read_only_tensor
from ..._runtime.stamps import Version, file_clock
from ..disk_cache.claims import Claims
from ..disk_cache.folder import CacheFolder
from ..disk_cache.lease import Lease
from ..disk_cache.row_file import Miss, Reading, RowFile
from ..producers.producer import Filled
from .tier import Tier

# Reading is so quick that small chunks would spend their time passing the GIL around.
_MOST_ROWS_PER_READ = 128
_MOST_BYTES_PER_READ = 8 << 20
# Writers come and go within this time. Refused leases for longer mean a file system without any.
_SECONDS_WITHOUT_A_LEASE = 1.0


class DiskTier(Tier):
    """Keeps rows between runs, and shares them among a node's processes.

    A row's first use copies it and tests its checksum. From then on kernels read it in place,
    through a memory map, for as long as the file stays unchanged.
    """

    is_durable = True

    def __init__(
        self,
        cache: CacheFolder,
        about: dict[str, str],
        row_bytes: int,
        records: int,
        version: Callable[[int], Version | None],
    ) -> None:
        self._file = RowFile(cache, about, row_bytes, records)
        self._row_bytes = row_bytes
        self._records = records
        self._version = version
        self.chunk_size = max(1, min(_MOST_ROWS_PER_READ, _MOST_BYTES_PER_READ // row_bytes))
        self._misses: dict[int, Miss] = {}
        self._mapped: _MappedRows | None = None
        self._mapped_at = -math.inf

    def locate(self, records: Ints) -> LocatedRows | None:
        mapped = self._mapped
        if mapped and not mapped.is_stale:
            return LocatedRows(mapped.checked.take(records), [mapped])
        return None

    def claims(self) -> Claims:
        return Claims(self._file.path.with_suffix(".claims"))

    def fill(self, records: Ints, out: Bytes) -> Filled:
        # Versions are taken before the producer reads, so a later change cannot hide behind them.
        began = file_clock()
        versions = [self._version(record) for record in records.tolist()]
        reading = self._file.read(versions, out)
        for record, version, slot in zip(records.tolist(), versions, reading.slots, strict=True):
            if version and slot < 0:
                self._misses[record] = Miss(version, reading.known_rows, began)
            else:
                self._misses.pop(record, None)
        found = records[reading.slots >= 0]
        if len(found):
            self._map(found, reading)
        is_shared = time.monotonic() - self._mapped_at < _SECONDS_WITHOUT_A_LEASE
        return Filled(found, counts={"from_disk": len(found)}, is_shared=is_shared)

    def offer(self, records: Ints, rows: Bytes) -> int:
        misses = list(map(self._miss_if_unchanged, records.tolist()))
        is_kept = self._file.write(misses, rows) and all(misses)
        self.problem = self._file.problem
        return len(records) if is_kept else 0

    def _miss_if_unchanged(self, record: int) -> Miss | None:
        """A file that changed while it was read may change back, so its row is not kept."""
        miss = self._misses.pop(record, None)
        now = miss and self._version(record)
        return miss if miss and now and now[:2] == miss.version[:2] else None

    def _map(self, records: Ints, reading: Reading) -> None:
        with suppress(OSError, ValueError, RowsChanged):
            mapped = self._mapped
            if not mapped or mapped.is_stale or not mapped.lease.is_current():
                mapped = self._mapped = _MappedRows(self._file, self._row_bytes, self._records)
            with mapped:  # Rows stay out of RAM only where a lease can really be had.
                self._mapped_at = time.monotonic()
            if reading.is_settled and reading.stamp == mapped.lease.stamp:
                mapped.checked[records] = mapped.addresses(reading.slots[reading.slots >= 0])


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
