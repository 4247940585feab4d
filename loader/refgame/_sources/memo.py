"""Remembers one number for each record, for as long as the record stays the same."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Flags, Ints
from .._rows.disk_cache.folder import CacheFolder
from .._runtime.stamps import Versions, file_clock, stamp_of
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
            times = np.full(len(records), file_clock())
            versions = source.versions(records)
            inodes = versions.inodes.astype(np.uint64)
            self._now: _Columns = {"keys": versions.keys, "inodes": inodes, "times": times}
            self._now["digests"] = self.values
            self._saved = _load(cache, self._about)
            self._recall(versions)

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

    def _recall(self, versions: Versions) -> None:
        saved = self._saved
        if not len(saved["keys"]):
            return
        keys = self._now["keys"]
        at = np.searchsorted(saved["keys"], keys).clip(max=len(saved["keys"]) - 1)
        self.known = (saved["keys"][at] == keys) & (keys != _NO_VERSION)
        places = np.flatnonzero(self.known)
        inodes = saved["inodes"][at[places]].astype(np.int64)
        self.known[places] = versions.were_seen(places, inodes, saved["times"][at[places]])
        self.values[self.known] = saved["digests"][at[self.known]]


def _load(cache: CacheFolder, about: dict[str, str]) -> _Columns:
    saved = scan_cache.load(cache, about) or {}
    count = len(saved.get("keys", ()))
    # refgame 0.1 saved no inodes or times, and no digests for checked images.
    zeros = np.zeros(count, np.uint64)
    times = np.full(count, stamp_of(scan_cache.path_of(cache, about)).modified)
    return {"keys": zeros, "inodes": zeros, "digests": zeros, "times": times} | saved
