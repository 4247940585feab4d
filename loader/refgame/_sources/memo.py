"""Remembers one number for each record, for as long as the record stays the same."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Flags, Ints
from .._rows.disk_cache.folder import CacheFolder
from .._rows.disk_cache.index import Identity
from .._runtime.stamps import file_clock, stamp_of
from . import scan_cache
from .source import Source

_Columns = dict[str, NDArray[Any]]
"""`keys`, `inodes`, `times` and `digests`, with one entry for each record."""
_NO_VERSION = 0
"""The key of a record that is missing or still changing, of which nothing is remembered."""


class Memo:
    """`known` marks the records that an earlier run has seen, and `values` holds their numbers."""

    def __init__(
        self, cache: CacheFolder | None, about: dict[str, str], source: Source, records: Ints
    ) -> None:
        self._cache = cache
        self._about = {"data": source.location, **about}
        self.known = np.zeros(len(records), bool)
        self.values = np.zeros(len(records), np.uint64)
        if cache:
            self._now = _identify(source, records) | {"digests": self.values}
            self._saved = _load(cache, self._about)
            self._recall(source, records)

    def save(self, good: Flags, *, others: bool) -> None:
        """Keeps the marked records' `values`. With `others`, what was saved before stays too."""
        if not self._cache:
            return
        is_news = good & ~self.known & (self._now["keys"] != _NO_VERSION)
        if not is_news.any():
            return
        stays = ~np.isin(self._saved["keys"], self._now["keys"]) & others
        joined = {
            name: np.concatenate([self._saved[name][stays], column[good]])
            for name, column in self._now.items()
        }
        order = np.argsort(joined["keys"])
        in_order = {name: column[order] for name, column in joined.items()}
        scan_cache.save(self._cache, self._about, in_order)

    def _recall(self, source: Source, records: Ints) -> None:
        saved = self._saved
        if not len(saved["keys"]):
            return
        keys = self._now["keys"]
        at = np.searchsorted(saved["keys"], keys).clip(max=len(saved["keys"]) - 1)
        self.known = (saved["keys"][at] == keys) & (keys != _NO_VERSION)
        # A file with another inode counts as the same only if nothing has been renamed since.
        has_other_inode = self.known & (saved["inodes"][at] != self._now["inodes"])
        for place in np.flatnonzero(has_other_inode).tolist():
            version = source.version(int(records[place]))
            seen_at = int(saved["times"][at[place]])
            self.known[place] = version is not None and version.moved_at() <= seen_at
        self.values[self.known] = saved["digests"][at[self.known]]


def _identify(source: Source, records: Ints) -> _Columns:
    times = np.full(len(records), file_clock())
    keys = np.full(len(records), _NO_VERSION, np.uint64)
    inodes = np.zeros(len(records), np.uint64)
    for place, record in enumerate(records.tolist()):
        version = source.version(record)
        if version:
            keys[place] = Identity.of(version.text).key
            inodes[place] = version.inode
    return {"keys": keys, "inodes": inodes, "times": times}


def _load(cache: CacheFolder, about: dict[str, str]) -> _Columns:
    saved = scan_cache.load(cache, about) or {}
    count = len(saved.get("keys", ()))
    # refgame 0.1 saved no inodes or times, and no digests for checked images.
    zeros = np.zeros(count, np.uint64)
    times = np.full(count, stamp_of(scan_cache.path_of(cache, about)).modified)
    return {"keys": zeros, "inodes": zeros, "digests": zeros, "times": times} | saved
