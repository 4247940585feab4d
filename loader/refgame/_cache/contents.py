"""A data set pinned to its contents, so that replicas can tell whether they have the same."""

from contextlib import suppress

import numpy as np
import xxhash

from .._arrays import Ints
from .._catalog.scan import Files
from .._system.parallel import in_parallel
from .._system.stamps import Stamp
from . import archives
from .folder import CacheFolder
from .identity import identify


class PinnedFiles(Files):
    """Reads every file once, unless the cache knows it. A file that changes later fails to read."""

    def __init__(self, files: Files, cache: CacheFolder | None, threads: int) -> None:
        super().__init__(files.scan, files.path)
        self._files, records = files, files.scan.table.records
        self._stamps = np.fromiter(map(files.stamp, records.tolist()), (np.int64, 3), len(records))
        identities = (identify(self, record) for record in records.tolist())
        keys = np.fromiter((found.key if found else 0 for found in identities), np.uint64)

        about = {"kind": "digests", "data": files.path}
        self.digests = np.zeros(len(records), np.uint64)
        """XXH3-64 of each record's bytes, or 0 if it cannot be read."""
        if cache and (saved := archives.load(cache, about)) and {"keys", "digests"} <= saved.keys():
            at = np.searchsorted(saved["keys"], keys).clip(max=len(saved["keys"]) - 1)
            known = (saved["keys"][at] == keys) & (keys > 0)
            self.digests[known] = saved["digests"][at[known]]
        unknown = records[self.digests == 0]
        for chunk, digests in in_parallel(self._digest, unknown, threads):
            self.digests[chunk] = digests
        if cache and len(unknown):
            order = np.argsort(keys)
            archives.save(cache, about, {"keys": keys[order], "digests": self.digests[order]})

    def describe(self, record: int) -> str:
        """Only the key, since messages go to clients."""
        return self.scan.table.keys[record]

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
            with suppress(OSError):
                digests[place] = xxhash.xxh3_64_intdigest(self._files.read(record))
        return digests
