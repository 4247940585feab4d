"""Remembers one number for each record, for as long as the record stays the same."""

import numpy as np

from .._arrays import Flags, Ints
from .._rows.disk_cache.folder import CacheFolder
from .._rows.disk_cache.index import Identity
from .._runtime.stamps import Version, file_clock, stamp_of
from . import scan_cache as archives
from .source import Source


class Memo:
    """`known` marks the records that an earlier run has seen, and `values` holds their numbers."""

    def __init__(
        self, cache: CacheFolder | None, about: dict[str, str], source: Source, records: Ints
    ) -> None:
        self._cache, self._about, count = cache, {"data": source.location, **about}, len(records)
        self.known, self.values = np.zeros(count, bool), np.zeros(count, np.uint64)
        if not cache:
            return
        began, versions = file_clock(), map(source.version, records.tolist())
        found = ((Identity.of(v.text).key, v.inode) if v else (0, 0) for v in versions)
        keys, inodes = np.fromiter(found, (np.uint64, 2), count).T
        self._now = {"keys": keys, "inodes": inodes, "times": np.full(count, began)}
        self._now["digests"] = self.values

        saved = archives.load(cache, self._about) or {}
        empty = np.zeros_like(saved.setdefault("keys", keys[:0]))
        # refgame 0.1 saved no inodes or times, and checked images have no digests.
        written = stamp_of(archives.path_of(cache, self._about)).modified
        defaults = {"inodes": empty, "digests": empty, "times": np.full(len(empty), written)}
        self._saved = saved = defaults | saved
        if not len(empty):
            return
        at = np.searchsorted(saved["keys"], keys).clip(max=len(empty) - 1)
        self.known = (saved["keys"][at] == keys) & (keys > 0)
        for place in np.flatnonzero(self.known & (saved["inodes"][at] != inodes)).tolist():
            version: Version | None = source.version(int(records[place]))
            self.known[place] = version and version.was_seen(-1, int(saved["times"][at[place]]))
        self.values[self.known] = saved["digests"][at[self.known]]

    def save(self, good: Flags, *, others: bool) -> None:
        """Keeps the marked records' `values`. With `others`, what was saved before stays too."""
        if not self._cache or not (good & ~self.known & (self._now["keys"] > 0)).any():
            return
        # NumPy 2.0's other method overflows on keys from 2**63.
        stay = ~np.isin(self._saved["keys"], self._now["keys"], kind="sort") & others
        joined = {n: np.concatenate([self._saved[n][stay], v[good]]) for n, v in self._now.items()}
        order = np.argsort(joined["keys"])
        archives.save(self._cache, self._about, {n: v[order] for n, v in joined.items()})
