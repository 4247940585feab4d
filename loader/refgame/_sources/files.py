"""Sources of encoded images: one in each file, or many in each shard."""

import os
from abc import abstractmethod
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from .._arrays import Flags, Ints
from .._errors import DataError, ReadFault, some
from .._rows.disk_cache.folder import CacheFolder
from .._runtime.faults import mode_of, passing_faults, raise_if_passing
from .._runtime.stamps import (
    MISSING,
    Renames,
    Stamp,
    Version,
    Versions,
    are_settled,
    hash_texts,
    wait_a_tick,
)
from .._table.build import ONLY_CLASS, UNLABELLED
from .._table.columns import Column, ColumnReaders
from .._table.narrow import without_photo
from .._table.table import Table
from .scan import Findings, Scan
from .sheets import Sheet, Sheets
from .source import ImageSource, Pinned

SheetReader = Callable[[str, Findings], Sheet]


class FileSource(ImageSource):
    """The images that a scan has found. `path` is what was opened, as several may share a root.

    `read_sheet` reads one of the scan's `sheets` again, when a user first asks for a column.
    """

    def __init__(self, scan: Scan, path: str, read_sheet: SheetReader | None = None) -> None:
        self._read_sheet = read_sheet
        self.root = scan.root
        self.scan = scan
        self.table = scan.table
        self.layout = scan.layout
        self.tree = scan.findings.tree
        self.account = scan.findings.account
        self.reads_at_once = self.tree.reads_at_once
        self.location = self.tree.location(path)
        self._renames = Renames(scan.root)

    @abstractmethod
    def path(self, record: int) -> str:
        """The file that holds the record."""

    def stamp(self, record: int) -> Stamp:
        return self.tree.stamp(self.path(record))

    def version(self, record: int) -> Version | None:
        stamp = self.stamp(record)
        if not stamp.is_settled():
            wait_a_tick()
        if stamp == MISSING or not stamp.is_settled():
            return None
        text = _version_text(self.table.keys[record], stamp.size, stamp.modified, stamp.changed)
        return Version(text, stamp.inode, lambda: self._renames.latest(self.path(record)))

    def describe(self, record: int) -> str:
        return self.tree.describe(f"{self.root}/{self.table.keys[record]}")

    def require_present(self) -> None:
        self.tree.require_present(self.root)

    def orphans(self, table: Table) -> Flags:
        return super().orphans(table) if self.scan.is_unpaired else without_photo(table)

    def require_files(self, table: Table) -> None:
        is_missing = np.isin(table.records, self.scan.missing)
        if is_missing.any():
            raise DataError(
                f"some listed images are not in {self.root}: "
                f"{some(table.select(is_missing).keys)}. Add them, or pass on_error='skip'"
            )

    def require_photos(self, table: Table) -> None:
        orphans = self.orphans(table)
        if orphans.any():
            raise DataError(
                f"a sketch needs its photo, but {self.root} has none for "
                f"{some(table.select(orphans).keys)}: {self.scan.pairing_advice}, "
                "or pass on_error='skip'"
            )

    def pinned(self, records: Ints, cache: CacheFolder | None, threads: int) -> Pinned:
        from .pinned import PinnedFiles  # It is a subclass of this one.

        files = PinnedFiles(self, cache, threads)
        return Pinned(files, self.root, files.digests[records])

    def sheet(self, path: str) -> Sheet:
        assert self._read_sheet
        return self._read_sheet(path, self.scan.findings.anew())

    def columns(self) -> ColumnReaders:
        return self.linked_columns(self.scan.links, len(self.table))

    def linked_columns(self, links: Ints, count: int) -> ColumnReaders:
        """For `count` records, which `links` pairs with rows of the sheets."""
        scan = self.scan
        sheets = cache(lambda: Sheets(list(map(self.sheet, scan.sheets))))

        def read(name: str) -> Column:
            self._require_same_sheets()
            with passing_faults(f"read the column {name!r}"):
                column = sheets().column(name, links, count)
            self._require_same_sheets()
            return column

        return {name: partial(read, name) for name in scan.columns}

    def _require_same_sheets(self) -> None:
        for path in self.scan.sheets:
            if not self._is_as_scanned(path, self.tree.stamp(path)):
                raise DataError(
                    f"{path} has changed or gone since the catalog was opened: open it again to "
                    "read its columns"
                )

    def _is_as_scanned(self, path: str, now: Stamp) -> bool:
        """In a file that has changed, rows and images may have moved."""
        before = self.scan.findings.watched[path]
        return (now.size, now.modified) == (before.size, before.modified)


class ImageFiles(FileSource):
    def read(self, record: int) -> bytes:
        return self.tree.read(self.path(record))

    def path(self, record: int) -> str:
        return f"{self.root}/{self.table.keys[record]}"

    def versions(self, records: Ints) -> Versions:
        root = self.root
        keys = list(map(self.table.keys.__getitem__, records.tolist()))
        paths = [f"{root}/{key}" for key in keys]
        sizes, modified, changed, inodes = self.tree.stamps(paths).T
        if (sizes < 0).any() or not are_settled(changed).all():
            return super().versions(records)
        texts = list(map(_version_text, keys, sizes.tolist(), modified.tolist(), changed.tolist()))
        return Versions(*hash_texts(texts), inodes, lambda at: self._renames.latest(paths[at]))


def _version_text(key: str, size: int, modified: int, changed: int) -> str:
    text = f"{key}\0{size}\0{modified}\0{changed}"
    if key.lower().endswith((".tif", ".tiff")):
        text += "\0tiff 2"  # refgame 0.1 may have cached wrong pixels for some layouts.
    return text


class Shards(FileSource):
    """Files that each hold many images, at the places that the scan has noted."""

    @abstractmethod
    def rescan(self, shard: str, findings: Findings) -> Scan:
        """Scans one shard by itself."""

    def path(self, record: int) -> str:
        return os.path.join(self.root, self.scan.shards[self.scan.locations[record, 0]])

    def stamp(self, record: int) -> Stamp:
        return self.scan.findings.watched[self.path(record)]

    def require_unchanged(self, record: int, now: Stamp) -> None:
        """`now` is the shard's stamp after a read."""
        if now == MISSING and mode_of(self.path(record), self.table.keys[record]):
            raise ReadFault(f"cannot look at the shard of {self.table.keys[record]} just now")
        if not self._is_as_scanned(self.path(record), now):
            raise OSError("its shard has changed or gone since the catalog was opened")

    def _is_as_scanned(self, path: str, now: Stamp) -> bool:
        if now == self.scan.findings.watched[path]:
            return True
        # `chmod` and `ln` change a stamp just as copying another shard over this one can.
        if not super()._is_as_scanned(path, now) or not self._scans_alike(path, now):
            return False
        self.scan.findings.watched[path] = now
        return True

    def _scans_alike(self, path: str, now: Stamp) -> bool:
        shard = [os.path.join(self.root, name) for name in self.scan.shards].index(path)
        before = _items_of(self.scan, shard)
        findings = self.scan.findings.anew()
        if all(name == ONLY_CLASS for _, name, _ in before):
            findings.class_column = False  # By itself, a shard of blank labels would be refused.
        try:
            again = self.rescan(self.scan.shards[shard], findings)
        except DataError as error:
            raise_if_passing(error, f"scan {self.scan.shards[shard]}")
            return not before  # A shard without items is refused by itself.
        return again.findings.watched[path] == now and _items_of(again, 0) == before


def _items_of(scan: Scan, shard: int) -> list[tuple[str, str, list[int]]]:
    """The key, class and location of each. By itself, a shard without labels has only one class."""
    table = scan.table
    classes = [ONLY_CLASS if name == UNLABELLED else name for name in table.classes]
    own = np.flatnonzero(scan.locations[:, 0] == shard).tolist()
    return [(table.keys[i], classes[table.labels[i]], scan.locations[i, 1:].tolist()) for i in own]
