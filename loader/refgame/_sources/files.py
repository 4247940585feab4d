"""Sources of encoded images: one in each file, or many in each shard."""

import os
from abc import abstractmethod
from functools import partial

from .._system.stamps import MISSING, Stamp, stamp_of, wait_a_tick
from .scan import Scan
from .source import Source

_READ_BYTES = 120_000  # Below the size for which malloc maps new pages.


class FileSource(Source):
    """The images that a scan has found. `path` is what was opened, as several may share a root."""

    def __init__(self, scan: Scan, path: str) -> None:
        self.scan, self.table, self.layout = scan, scan.table, scan.layout
        self.location = os.path.realpath(path)

    @abstractmethod
    def stamp(self, record: int) -> Stamp:
        """That of the file which holds the record."""

    def version(self, record: int) -> str | None:
        stamp = self.stamp(record)
        if not stamp.is_settled():
            wait_a_tick()
        if stamp == MISSING or not stamp.is_settled():
            return None
        return f"{self.table.keys[record]}\0{stamp.size}\0{stamp.modified}\0{stamp.changed}"

    def describe(self, record: int) -> str:
        return f"{self.scan.root}/{self.table.keys[record]}"


class ImageFiles(FileSource):
    def read(self, record: int) -> bytes:
        # Half the system calls of `open` and `read`, each of which hands the GIL over.
        file = os.open(self.describe(record), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            return b"".join(iter(partial(os.read, file, _READ_BYTES), b""))
        finally:
            os.close(file)

    def stamp(self, record: int) -> Stamp:
        return stamp_of(self.describe(record))


class Shards(FileSource):
    def stamp(self, record: int) -> Stamp:
        return self.scan.findings.watched[self.shard_path(record)]

    def shard_path(self, record: int) -> str:
        return os.path.join(self.scan.root, self.scan.shards[self.scan.locations[record, 0]])

    def require_unchanged(self, record: int, file: int | str) -> None:
        """In another file, the record's location would hold another image."""
        if stamp_of(file)[:2] != self.stamp(record)[:2]:
            raise OSError("its shard has changed or gone since the catalog was opened")
