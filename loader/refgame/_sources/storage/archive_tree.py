"""A tree in which paths go on into archives."""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import IO, Any, TypeVar

from ..._errors import DataError
from ..._runtime.locks import Lock
from ..._runtime.stamps import Stamp
from .archive import SUFFIX, Archive, is_tar
from .blob import Blob
from .scratch import Allowance, Scratch
from .tars import Tar, compression_of, decompressed
from .tree import Kind, Tree
from .zips import Zip

_ARCHIVE_END = re.compile(rf"{SUFFIX}(?=/)", re.IGNORECASE)
_MOST_NESTING, _MOST_MEMBER_BYTES, _COPY_BYTES = 3, 2**31 - 1, 16 << 20
_Value = TypeVar("_Value")


class ArchiveTree(Tree):
    """Adds the insides of archives to another tree, as in `/data/pets.zip/cat/1.jpg`.

    A compressed tar file reads as the plain one inside it. A member's stamp is that of the file on
    the disk, so nothing is indexed or unpacked until some bytes are needed.
    """

    def __init__(self, base: Tree, aliases: dict[str, str] | None = None) -> None:
        self.base, self.reads_at_once, self.aliases = base, base.reads_at_once, aliases or {}
        self._allowance = Allowance()
        self._scratch: dict[int, Scratch] = {}
        self._is_file: dict[str, bool] = {}
        self._made: dict[tuple[str, str], tuple[Stamp, Any]] = {}
        self._locks: dict[tuple[str, str], Lock] = defaultdict(Lock)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.base, self.aliases)

    def kind(self, path: str) -> Kind | None:
        holder, name = self._split(path := self.describe(path))
        return self.archive(holder).kind(name) if holder else self.base.kind(path)

    def entries(self, folder: str) -> list[tuple[str, Kind]]:
        holder, name = self._split(self.describe(folder) + "/")
        if not holder:
            return self.base.entries(folder)
        if (found := self.archive(holder).folders.get(name.rstrip("/"))) is None:
            raise NotADirectoryError(errno.ENOTDIR, "it is no folder in its archive")
        return list(found.items())

    def stamp(self, path: str) -> Stamp:
        return self.base.stamp(self._on_base(self.describe(path)))

    def open(self, path: str) -> IO[bytes]:
        if self._is_plain(path := self.describe(path)):
            return self.base.open(path)
        return self._contents(path).open()

    def read(self, path: str) -> bytes:
        holder, name = self._split(path := self.describe(path))
        if not holder:
            return self.base.read(path)
        before = self.stamp(path)
        archive = self._holding(holder, name)
        if archive.size(name) > _MOST_MEMBER_BYTES:
            raise OSError("it is larger than the limit of 2 GiB for an image in an archive")
        data = archive.read(name)
        if self.stamp(path) != before:
            raise OSError(errno.EAGAIN, "its archive changed while it was read")
        return data

    def read_range(self, path: str, offset: int, size: int) -> tuple[bytes, Stamp]:
        path = self.describe(path)
        is_fetched = ("contents", path) in self._made and self.reads_at_once > 1
        if not is_fetched and not self._split(path)[0] and not self._compression(path):
            return self.base.read_range(path, offset, size)
        return self._contents(path).read(offset, size), self.stamp(path)

    def describe(self, path: str) -> str:
        folder = path if self.aliases else ""
        while folder and folder not in self.aliases:
            folder = folder.rpartition("/")[0]
        return self.aliases[folder] + path[len(folder) :] if folder else path

    def resolve(self, folder: str, written: str) -> str:
        return self.base.resolve(folder, written)

    def common_folder(self, paths: Sequence[str]) -> str:
        return self.base.common_folder(paths)

    def identity(self, folder: str) -> Hashable:
        is_inside = self._split(self.describe(folder) + "/")[0]
        return folder if is_inside else self.base.identity(folder)

    def above(self, folder: str) -> frozenset[Hashable]:
        is_inside = self._split(self.describe(folder) + "/")[0]
        return frozenset() if is_inside else self.base.above(folder)

    def location(self, path: str) -> str:
        return self.base.location(path)

    def require_present(self, root: str) -> None:
        stored = self._on_base(root + "/")
        self.base.require_present(root if stored.endswith("/") else os.path.dirname(stored))

    def archive(self, path: str) -> Archive[Any]:
        """The index of the archive at a path, which is made once."""

        def index() -> Archive[Any]:
            if self._depth(path) > _MOST_NESTING:
                raise DataError(
                    f"{path} is past the limit of {_MOST_NESTING} archives inside each other"
                )
            blob = self._contents(path)
            if self._depth(path) == 1 and not self._compression(path):
                self._allowance.earn(blob.size)
            return (Tar if is_tar(path) else Zip)(path, blob, self._allowance)

        return self._once("index", path, index)

    def _split(self, path: str) -> tuple[str, str]:
        """The innermost archive that holds the path, if any, and the name inside it."""
        for end in reversed([found.end() for found in _ARCHIVE_END.finditer(path)]):
            if (holder := path[:end]) not in self._is_file and (kind := self.kind(holder)):
                self._is_file[holder] = kind == "file"
            if self._is_file.get(holder):
                return holder, path[end + 1 :]
        return "", path

    def _on_base(self, path: str) -> str:
        """The outermost archive that holds the path, or else the path."""
        for found in _ARCHIVE_END.finditer(path):
            if self._split(path[: found.end() + 1])[1] == "":
                return path[: found.end()]
        return path

    def _depth(self, path: str) -> int:
        return 1 + self._depth(holder) if (holder := self._split(path)[0]) else 1

    def _holding(self, holder: str, name: str) -> Archive[Any]:
        if name not in (archive := self.archive(holder)).members:
            raise FileNotFoundError(errno.ENOENT, "its archive holds no such file")
        return archive

    def _is_plain(self, path: str) -> bool:
        """Whether the base tree's own file will do."""
        is_far_tar = is_tar(path) and self.reads_at_once > 1
        return not (self._split(path)[0] or is_far_tar or self._compression(path))

    def _compression(self, path: str) -> str | None:
        if not is_tar(path):
            return None
        return self._once("compression", path, lambda: compression_of(self._stored(path)))

    def _stored(self, path: str) -> Blob:
        holder, name = self._split(path)
        if holder:
            keep = partial(self._keep, path=path)
            return self._once(
                "stored", path, lambda: self._holding(holder, name).contents(name, keep)
            )
        if (size := self.base.stamp(path).size) < 0:
            self.base.open(path).close()  # Raises with the reason.
        return Blob(size, lambda offset, size: self.base.read_range(path, offset, size)[0])

    def _contents(self, path: str) -> Blob:
        def unpack() -> Blob:
            blob, is_stored = self._stored(path), not self._split(path)[0]
            if compression := self._compression(path):
                chunks = decompressed(blob, compression, path, self._allowance, is_stored=is_stored)
                return self._keep(chunks, path)
            # Listing a tar file reads all of it, so one from afar is kept where there is room.
            if is_stored and is_tar(path) and self.reads_at_once > 1:
                starts = range(0, blob.size, _COPY_BYTES)
                if blob.size < self._own_scratch().room // 2:
                    return self._keep((blob.read(at, _COPY_BYTES) for at in starts), path)
            return blob

        return self._once("contents", path, unpack)

    def _keep(self, chunks: Iterator[bytes], path: str) -> Blob:
        return self._own_scratch().keep(chunks, path)

    def _own_scratch(self) -> Scratch:
        """A forked child reads what its parent has unpacked, but must not write there."""
        return self._scratch.get(os.getpid()) or self._scratch.setdefault(os.getpid(), Scratch())

    def _once(self, what: str, path: str, make: Callable[[], _Value]) -> _Value:
        """Made again only when the file changes."""
        stamp = self.stamp(path)
        with self._locks[key := (what, path)]:
            if key not in self._made or self._made[key][0] != stamp:
                self._made[key] = stamp, make()
            value: _Value = self._made[key][1]
        return value
