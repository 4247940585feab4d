"""A data set pinned to its contents, so that replicas can tell whether they have the same."""

from contextlib import suppress

import numpy as np
import xxhash

from .._arrays import Ints
from .._rows.disk_cache.folder import CacheFolder
from .._runtime.faults import passing_faults
from .._runtime.stamps import Stamp
from .._runtime.threads import in_parallel
from .._table.columns import ColumnReaders
from .files import FileSource
from .memo import Memo


class PinnedFiles(FileSource):
    """Reads every file once, unless the cache knows it. A file that changes later fails to read."""

    def __init__(self, files: FileSource, cache: CacheFolder | None, threads: int) -> None:
        super().__init__(files.scan, files.location)
        self._files = files
        self.keys_are_positions = files.keys_are_positions
        records = files.table.records
        self._stamps = np.fromiter(map(files.stamp, records.tolist()), (np.int64, 4), len(records))
        memo = Memo(cache, {"kind": "digests"}, self, records)
        self.digests = memo.values
        """XXH3-64 of each record's bytes, or 0 if it cannot be read."""
        threads = max(threads, self.reads_at_once)
        for chunk, digests in in_parallel(self._digest, records[self.digests == 0], threads):
            self.digests[chunk] = digests
        memo.save(self.digests > 0, others=False)

    def path(self, record: int) -> str:
        return self._files.path(record)

    def columns(self) -> ColumnReaders:
        return self._files.columns()

    def digests_of(self, records: Ints) -> list[int]:
        digests: list[int] = self.digests[records].tolist()
        return digests

    def describe(self, record: int) -> str:
        """Only the key, since messages go to clients."""
        return self.table.keys[record]

    def stamp(self, record: int) -> Stamp:
        return Stamp(*self._stamps[record].tolist())

    def read(self, record: int) -> bytes:
        data = self._files.read(record)
        if xxhash.xxh3_64_intdigest(data) != self.digests.item(record):
            raise OSError("it has changed since the service started")
        return data

    def _digest(self, records: Ints) -> list[int]:
        digests = [0] * len(records)
        for place, record in enumerate(records.tolist()):
            with suppress(OSError), passing_faults(f"read {self.describe(record)}"):
                digests[place] = xxhash.xxh3_64_intdigest(self._files.read(record))
        return digests
