"""Reads tar files, and takes the compression off them."""

import posixpath
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import IO, NamedTuple

from ..._errors import BackendError, DataError, RefgameError
from ..._runtime.faults import raise_if_passing
from .archive import MOST_MEMBERS, Archive, Keep, too_many_members
from .blob import Blob
from .scratch import Allowance
from .walk import is_image

_MAGIC = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma", b"\x28\xb5\x2f\xfd": "zstd"}
BY_NAME = -1
_CHUNK_BYTES, _MOST_EMPTY_MEMBERS = 1 << 20, 50_000


class _Member(NamedTuple):
    offset: int
    size: int
    pieces: list[tuple[int, int]] | None
    """Of a sparse member: where each stored piece belongs, and its size. The rest is zeros."""


class Tar(Archive[_Member]):
    def __init__(self, path: str, blob: Blob, allowance: Allowance) -> None:
        super().__init__(path, blob)
        try:
            with blob.open() as file:
                self.index(self._listed(file, allowance))
        except (OSError, ValueError, RecursionError, tarfile.TarError) as error:
            raise_if_passing(error, f"read {path}")
            raise DataError(f"cannot read {path} as a tar file: {error}") from error

    def size(self, name: str) -> int:
        return self.members[name].size

    def contents(self, name: str, keep: Keep) -> Blob:
        member = self.members[name]
        if member.pieces is None:
            return self.blob.part(member.offset, member.size)
        return keep(self._with_holes(member))

    def _with_holes(self, member: _Member) -> Iterator[bytes]:
        stored, done = member.offset, 0
        for start, size in [*filter(lambda piece: piece[1], member.pieces or ()), (member.size, 0)]:
            if not done <= start <= start + size <= member.size:
                raise OSError("it is damaged in its tar file")
            for at in range(done, start, _CHUNK_BYTES):
                yield bytes(min(_CHUNK_BYTES, start - at))
            piece = self.blob.part(stored, size)
            yield from (piece.read(at, _CHUNK_BYTES) for at in range(0, size, _CHUNK_BYTES))
            stored, done = stored + size, start + size

    def _listed(self, file: IO[bytes], allowance: Allowance) -> Iterator[tuple[str, _Member | str]]:
        for info in members_of(file, self.path):
            if info.islnk():  # To the member of that name so far, which a later one may replace.
                yield info.name, self.members.get(info.linkname, info.linkname)
            elif info.issym():
                yield info.name, posixpath.join(posixpath.dirname(info.name), info.linkname)
            elif info.isfile():
                allowance.spend(info.size * info.issparse(), self.path)
                yield info.name, _Member(info.offset_data, info.size, info.sparse)  # type: ignore[arg-type]


def members_of(file: IO[bytes], path: str) -> Iterator[tarfile.TarInfo]:
    """Raises `ValueError` or `TarError` for a damaged file, and `DataError` past a limit."""
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as tar:
        count = empty = 0
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            count, empty = count + 1, empty + (not info.size and not info.linkname)
            if count > MOST_MEMBERS:
                raise too_many_members(path)
            if empty > _MOST_EMPTY_MEMBERS + 10 * (count - empty):
                raise DataError(
                    f"{path} has more than the limit of {_MOST_EMPTY_MEMBERS:,} empty members, "
                    "and little else"
                )
            yield info
        # tarfile takes a cut or a damaged header for the archive's end.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError("it is truncated or damaged")


def located_members(file: IO[bytes], path: str) -> Iterator[tarfile.TarInfo]:
    """Members whose `offset_data` and `size` find their bytes, or whose size is `BY_NAME`."""
    earlier: dict[str, tuple[int, int]] = {}
    for info in members_of(file, path):
        if info.islnk():
            if info.linkname not in earlier:
                raise ValueError(f"{info.name} links to nothing; pack it with --hard-dereference")
            info.type = tarfile.REGTYPE
            if is_image(info.name):  # An image keeps a place of its own, which identifies it.
                info.size = BY_NAME
            else:
                info.offset_data, info.size = earlier[info.linkname]
        elif info.issparse() and is_image(info.name):
            info.size = BY_NAME
        earlier[info.name] = info.offset_data, info.size
        yield info


def compression_of(blob: Blob) -> str | None:
    """From the first bytes, as browsers unpack a download, or don't, and keep its name."""
    head = blob.read(0, tarfile.BLOCKSIZE)
    if head[257:262] == b"ustar":
        return None
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def decompressed(
    blob: Blob, compression: str, path: str, allowance: Allowance, *, is_stored: bool
) -> Iterator[bytes]:
    opener, read = _opener(compression, path), 0
    try:
        with blob.open(_CHUNK_BYTES) as packed, opener(packed) as stream:
            for chunk in iter(partial(stream.read, _CHUNK_BYTES), b""):
                # As it goes, so that a bomb is known by its start.
                allowance.earn((packed.tell() - read) * is_stored)
                allowance.spend(len(chunk), path)
                read = packed.tell()
                yield chunk
    except RefgameError:
        raise
    except Exception as error:  # Each codec has errors of its own.
        raise_if_passing(error, f"unpack {path}")
        raise DataError(f"cannot unpack {path}, which may be truncated: {error}") from error


def _opener(compression: str, path: str) -> Callable[[IO[bytes]], IO[bytes]]:
    modules = ("compression.zstd", "zstandard") if compression == "zstd" else (compression,)
    for module in modules:
        try:
            return import_module(module).open  # type: ignore[no-any-return]
        except ImportError:
            continue
    raise BackendError(f"{path} needs the package `{modules[-1]}`: install it, or unpack the file")
