"""A tree in which paths go on into archives."""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import IO, Any, TypeVar

from ..._arrays import Ints
from ..._errors import DataError
from ..._runtime.locks import Lock
from ..._runtime.per_process import PerProcess
from ..._runtime.stamps import Stamp
from .archive import SUFFIX, Archive, Member, is_tar
from .blob import Blob
from .scratch import Allowance, Scratch
from .tars import Tar, compression_of, decompressed
from .tree import Kind, Tree
from .zips import Zip

_ARCHIVE_END = re.compile(rf"{SUFFIX}(?=/)", re.IGNORECASE)
_MOST_NESTING = 3
_MOST_MEMBER_BYTES = 2**31 - 1
_COPY_BYTES = 16 << 20
_Value = TypeVar("_Value")


class ArchiveTree(Tree):
    """Adds the insides of archives to another tree, as in `/data/pets.zip/cat/1.jpg`.

    A compressed tar file reads as the plain one inside it. A member's stamp is that of the file on
    the disk, so nothing is indexed or extracted until some bytes are needed.
    """

    def __init__(self, base: Tree, aliases: dict[str, str] | None = None) -> None:
        self.base = base
        self.reads_at_once = base.reads_at_once
        self.aliases = aliases or {}
        self._is_remote = base.reads_at_once > 1
        self._allowance = Allowance()
        self._scratch = PerProcess(Scratch)
        self._is_file: dict[str, bool] = {}
        """For each path that is named like an archive, as a folder may be too."""
        self._made: dict[tuple[str, str], tuple[Stamp, Any]] = {}
        self._locks: dict[tuple[str, str], Lock] = defaultdict(Lock)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.base, self.aliases)

    def kind(self, path: str) -> Kind | None:
        path = self.describe(path)
        holder, name = self._split(path)
        return self.archive(holder).kind(name) if holder else self.base.kind(path)

    def entries(self, folder: str) -> list[tuple[str, Kind]]:
        folder = self.describe(folder)
        holder, name = self._split(folder + "/")
        if not holder:
            return self.base.entries(folder)
        found = self.archive(holder).folders.get(name.rstrip("/"))
        if found is None:
            raise NotADirectoryError(errno.ENOTDIR, "it is no folder in its archive")
        return list(found.items())

    def stamp(self, path: str) -> Stamp:
        return self.base.stamp(self._on_base(self.describe(path)))

    def stamps(self, paths: Sequence[str]) -> Ints:
        if self.aliases or _ARCHIVE_END.search("\0".join(paths)):
            paths = [self._on_base(self.describe(path)) for path in paths]
        return self.base.stamps(paths)

    def open(self, path: str) -> IO[bytes]:
        path = self.describe(path)
        is_remote_tar = self._is_remote and is_tar(path)
        if not is_remote_tar and self._is_plain(path):
            return self.base.open(path)
        return self._contents(path).open()

    def read(self, path: str) -> bytes:
        path = self.describe(path)
        holder, name = self._split(path)
        if not holder:
            return self.base.read(path)
        before = self.stamp(path)
        archive, member = self._member(holder, name)
        if member.size > _MOST_MEMBER_BYTES:
            raise OSError("it is larger than the limit of 2 GiB for an image in an archive")
        data = b"".join(archive.chunks(member))
        if self.stamp(path) != before:
            raise OSError(errno.EAGAIN, "its archive changed while it was read")
        return data

    def read_range(self, path: str, offset: int, size: int) -> tuple[bytes, Stamp]:
        path = self.describe(path)
        is_downloaded = self._is_remote and ("contents", path) in self._made
        if not is_downloaded and self._is_plain(path):
            return self.base.read_range(path, offset, size)
        return self._contents(path).read(offset, size), self.stamp(path)

    def describe(self, path: str) -> str:
        path = _with_slashes(path)
        if not self.aliases:
            return path
        folder = path
        while folder:
            if folder in self.aliases:
                return self.aliases[folder] + path[len(folder) :]
            folder = folder.rpartition("/")[0]
        return path

    def resolve(self, folder: str, written: str) -> str:
        return _with_slashes(self.base.resolve(_with_slashes(folder), written))

    def common_folder(self, paths: Sequence[str]) -> str:
        return _with_slashes(self.base.common_folder(list(map(_with_slashes, paths))))

    def identity(self, folder: str) -> Hashable:
        is_in_archive = self._holders(self.describe(folder) + "/")
        return folder if is_in_archive else self.base.identity(folder)

    def location(self, path: str) -> str:
        return self.base.location(path)

    def require_present(self, root: str) -> None:
        stored = self._on_base(_with_slashes(root) + "/")
        is_folder = stored.endswith("/")
        self.base.require_present(root if is_folder else os.path.dirname(stored))

    def archive(self, path: str) -> Archive:
        """The index of the archive at a path, which is made once."""
        path = _with_slashes(path)

        def index() -> Archive:
            if len(self._holders(path)) >= _MOST_NESTING:
                raise DataError(
                    f"{path} is past the limit of {_MOST_NESTING} archives inside each other"
                )
            blob = self._contents(path)
            if self._is_plain(path):
                self._allowance.earn(blob.size)
            if is_tar(path):
                return Tar(path, blob, self._allowance)
            return Zip(path, blob, self._allowance)

        return self._once("index", path, index)

    def _holders(self, path: str) -> list[str]:
        """The archives that the path leads through, from the outermost on."""
        starts = [path[: found.end()] for found in _ARCHIVE_END.finditer(path)]
        for start in starts:
            if start not in self._is_file:
                kind = self.kind(start)
                if kind:
                    self._is_file[start] = kind == "file"
        return list(filter(self._is_file.get, starts))

    def _split(self, path: str) -> tuple[str, str]:
        """The innermost archive that holds the path, if any, and the name inside it."""
        holders = self._holders(path)
        return (holders[-1], path[len(holders[-1]) + 1 :]) if holders else ("", path)

    def _on_base(self, path: str) -> str:
        """The outermost archive that holds the path, or else the path. It opens no archive."""
        for found in _ARCHIVE_END.finditer(path):
            start = path[: found.end()]
            if start in self._holders(start + "/"):
                return start
        return path

    def _member(self, holder: str, name: str) -> tuple[Archive, Member]:
        archive = self.archive(holder)
        if name not in archive.members:
            raise FileNotFoundError(errno.ENOENT, "its archive holds no such file")
        return archive, archive.members[name]

    def _is_plain(self, path: str) -> bool:
        """Whether the base tree has the file just as it is to be read."""
        return not self._holders(path) and not self._compression(path)

    def _compression(self, path: str) -> str | None:
        if not is_tar(path):
            return None
        return self._once("compression", path, lambda: compression_of(self._stored(path)))

    def _stored(self, path: str) -> Blob:
        """The file's own bytes, which for a compressed tar file are still compressed."""
        holder, name = self._split(path)
        if holder:
            archive, member = self._member(holder, name)
            extract = partial(self._keep, archive.chunks(member), path)
            return archive.in_place(member) or self._once("stored", path, extract)
        with self.base.open(path) as file:
            size = file.seek(0, os.SEEK_END)
        return Blob(size, lambda offset, count: self.base.read_range(path, offset, count)[0])

    def _contents(self, path: str) -> Blob:
        """The file's bytes, with a tar file's compression taken off."""
        return self._once("contents", path, lambda: self._extract(path))

    def _extract(self, path: str) -> Blob:
        blob = self._stored(path)
        is_outermost = not self._holders(path)
        compression = self._compression(path)
        if compression:
            chunks = decompressed(blob, compression, path, self._allowance, earns=is_outermost)
            return self._keep(chunks, path)
        # Listing a tar file reads all of it, so a remote one is downloaded once, if there is room.
        is_remote_tar = is_outermost and self._is_remote and is_tar(path)
        if is_remote_tar and blob.size < self._scratch.get().room // 2:
            return self._keep(blob.chunks(_COPY_BYTES), path)
        return blob

    def _keep(self, chunks: Iterator[bytes], path: str) -> Blob:
        return self._scratch.get().keep(chunks, path)

    def _once(self, what: str, path: str, make: Callable[[], _Value]) -> _Value:
        """Keeps what `make` gives, until the file changes."""
        key = what, path
        stamp = self.stamp(path)
        with self._locks[key]:
            if key not in self._made or self._made[key][0] != stamp:
                self._made[key] = stamp, make()
            value: _Value = self._made[key][1]
        return value


def _with_slashes(path: str) -> str:
    """Windows joins paths with backslashes, which neither archives nor buckets know."""
    return path.replace(os.path.sep, "/")
