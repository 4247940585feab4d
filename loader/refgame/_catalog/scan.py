"""What a scan finds, and the interface for reading the images afterwards."""

import os
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .._arrays import Ints
from .._system.stamps import Stamp, stamp_of
from .table import Table

_READ_BYTES = 120_000  # Below the size for which malloc maps new pages.


@dataclass
class Findings:
    """What a scan collects beside the items."""

    began: int = field(default_factory=time.time_ns)
    watched: dict[str, Stamp] = field(default_factory=dict)
    """The scan holds for as long as these files and folders keep their stamps."""
    notes: list[str] = field(default_factory=list)
    """What to warn of."""

    def watch(self, path: str | os.PathLike[str]) -> None:
        """Call this before reading the path."""
        self.watched[os.fspath(path)] = stamp_of(path)


@dataclass(frozen=True)
class Scan:
    layout: str
    root: str
    table: Table
    findings: Findings
    shards: tuple[str, ...] = ()
    """The files that hold many images, from the root."""
    locations: Ints = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """For each record, its shard and two numbers that find it there."""


class Files(ABC):
    """The encoded images, by record number."""

    def __init__(self, scan: Scan, path: str) -> None:
        self.scan = scan
        self.path = os.path.realpath(path)
        """What was opened. Several manifests or shards may share one root."""

    def describe(self, record: int) -> str:
        return f"{self.scan.root}/{self.scan.table.keys[record]}"

    @abstractmethod
    def read(self, record: int) -> bytes:
        """Raises `OSError`."""

    @abstractmethod
    def stamp(self, record: int) -> Stamp:
        """Changes whenever the image may have."""


class Folder(Files):
    def read(self, record: int) -> bytes:
        # Half the system calls of `open` and `read`, each of which hands the GIL over.
        file = os.open(self.describe(record), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            return b"".join(iter(partial(os.read, file, _READ_BYTES), b""))
        finally:
            os.close(file)

    def stamp(self, record: int) -> Stamp:
        return stamp_of(self.describe(record))


class Shards(Files):
    def stamp(self, record: int) -> Stamp:
        return self.scan.findings.watched[self.shard_path(record)]

    def shard_path(self, record: int) -> str:
        return os.path.join(self.scan.root, self.scan.shards[self.scan.locations[record, 0]])

    def require_unchanged(self, record: int, file: int | str) -> None:
        """In another file, the record's location would hold another image."""
        if stamp_of(file)[:2] != self.stamp(record)[:2]:
            raise OSError("its shard has changed or gone since the catalog was opened")
