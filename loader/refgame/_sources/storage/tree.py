"""Where a data set's bytes come from. Scanners and sources reach files only through a `Tree`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import partial
from stat import S_ISDIR, S_ISREG
from typing import IO, Literal

import numpy as np

from ..._arrays import Ints
from ..._errors import DataError
from ..._runtime.bulk import stamps_of
from ..._runtime.faults import is_passing, mode_of, require_mounted
from ..._runtime.stamps import Stamp, stamp_of
from ..._text import lines_of

Kind = Literal["file", "folder", "dead link", "other"]
_READ_BYTES = 120_000  # Below the size for which malloc maps new pages.


class Tree(ABC):
    """Named files in folders: on a disk, inside an archive, or in a bucket.

    Paths are whole, such as `/data/pets.zip/cat/1.jpg` or `s3://pets/cat/1.jpg`, so they also name
    files in messages. `os.path`'s `join`, `split`, `dirname` and `basename` work on all of them:
    on Windows, a tree takes either separator and gives `/`.
    Several threads may call a tree at once, and it survives a fork and pickling.
    """

    reads_at_once = 1
    """How many reads are worth having under way together, where each has to wait for a reply."""
    aliases: dict[str, str]
    """Folders that a scan has made up, each with the path that it stands for."""

    def __init__(self) -> None:
        self.aliases = {}

    @abstractmethod
    def kind(self, path: str) -> Kind | None:
        """What is there, if anything."""

    @abstractmethod
    def entries(self, folder: str) -> list[tuple[str, Kind]]:
        """The names in a folder, in any order. Raises `OSError`."""

    @abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """A file to read and seek in. Raises `OSError`."""

    @abstractmethod
    def stamp(self, path: str) -> Stamp:
        """Changes whenever a file's bytes or a folder's names may have."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """A whole file. Raises `OSError`."""

    @abstractmethod
    def read_range(self, path: str, offset: int, size: int) -> tuple[bytes, Stamp]:
        """Those bytes, or as many as there are, and the stamp of the file that they came from."""

    def stamps(self, paths: Sequence[str]) -> Ints:
        """The stamps that it can take in one go, as `[paths, 4]`. The others have the size -1."""
        return np.full((len(paths), 4), -1)

    def lines(self, path: str) -> list[str]:
        """A text file's lines. Raises `DataError`."""
        try:
            return lines_of(self.read(path), path)
        except OSError as error:
            raise DataError(f"cannot read {path}: {error.strerror or error}") from error

    def resolve(self, folder: str, written: str) -> str:
        """The whole path for one that a file in `folder` gives, which may hold `..`."""
        return os.path.normpath(os.path.join(folder, written))

    def common_folder(self, paths: Sequence[str]) -> str:
        return os.path.commonpath(paths)

    def identity(self, folder: str) -> Hashable:
        """A value that is equal for all paths to one folder, whichever links they go through."""
        return folder

    def describe(self, path: str) -> str:
        """The path without aliases."""
        return path

    def location(self, path: str) -> str:
        """Names the path in the disk cache, whichever way it was reached."""
        return path

    def require_present(self, root: str) -> None:
        """Raises `ResourceError` if files only seem to be missing, as their storage is away."""
        return


class LocalTree(Tree):
    """This machine's file system."""

    def kind(self, path: str) -> Kind | None:
        mode = mode_of(path)
        if S_ISREG(mode):
            return "file"
        if S_ISDIR(mode):
            return "folder"
        if mode:
            return "other"
        return "dead link" if mode_of(path, follow_links=False) else None

    def entries(self, folder: str) -> list[tuple[str, Kind]]:
        with os.scandir(folder) as scan:
            return [(entry.name, _kind(entry)) for entry in scan]

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def stamp(self, path: str) -> Stamp:
        return stamp_of(path)

    def stamps(self, paths: Sequence[str]) -> Ints:
        return stamps_of(paths)

    def read(self, path: str) -> bytes:
        # This makes half as many system calls as `open` and `read`, and each hands the GIL over.
        file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            return b"".join(iter(partial(os.read, file, _READ_BYTES), b""))
        finally:
            os.close(file)

    def read_range(self, path: str, offset: int, size: int) -> tuple[bytes, Stamp]:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size), stamp_of(file.fileno())

    def identity(self, folder: str) -> Hashable:
        status = os.stat(folder)
        return status.st_dev, status.st_ino

    def location(self, path: str) -> str:
        return os.path.realpath(path)

    def require_present(self, root: str) -> None:
        require_mounted(root)


def _kind(entry: os.DirEntry[str]) -> Kind:
    try:
        if entry.is_file():
            return "file"
        if entry.is_dir():
            return "folder"
    except OSError as error:  # Such as a link that points at itself.
        if is_passing(error):
            raise
    return "other" if mode_of(entry.path) else "dead link"
