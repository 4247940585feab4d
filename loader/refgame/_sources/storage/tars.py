"""Reads tar files, and takes the compression off them."""

import posixpath
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import IO

from ..._errors import BackendError, DataError, RefgameError
from ..._runtime.faults import raise_if_passing
from .archive import CHUNK_BYTES, MOST_MEMBERS, Archive, Member, too_many_members
from .blob import Blob
from .scratch import Allowance
from .walk import is_image

_MAGIC = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma", b"\x28\xb5\x2f\xfd": "zstd"}
BY_NAME = -1
"""In place of a size: the member's bytes are not in one run, so it must be read by its name."""
_READ_BYTES = 1 << 20
_MOST_EMPTY_MEMBERS = 50_000


class Tar(Archive):
    def __init__(self, path: str, blob: Blob, allowance: Allowance) -> None:
        super().__init__(path, blob)
        try:
            with blob.open() as file:
                self.index(self._listed(file, allowance))
        except (OSError, ValueError, RecursionError, tarfile.TarError) as error:
            raise_if_passing(error, f"read {path}")
            raise DataError(f"cannot read {path} as a tar file: {error}") from error

    def in_place(self, member: Member) -> Blob | None:
        return None if member.header else self.blob.part(member.offset, member.size)

    def chunks(self, member: Member) -> Iterator[bytes]:
        if not member.header:
            yield from self.blob.part(member.offset, member.size).chunks(CHUNK_BYTES)
            return
        try:
            with tarfile.open(fileobj=self.blob.open(), mode="r:") as tar:
                sparse = tar.extractfile(member.header)
                assert sparse
                yield from iter(partial(sparse.read, CHUNK_BYTES), b"")
        except tarfile.TarError as error:
            raise OSError("it is damaged in its tar file") from error

    def _listed(self, file: IO[bytes], allowance: Allowance) -> Iterator[tuple[str, Member | str]]:
        for info in members_of(file, self.path):
            if info.islnk():
                # A hard link means the member that has that name now, even if another comes later.
                yield info.name, self.members.get(info.linkname, info.linkname)
            elif info.issym():
                yield info.name, posixpath.join(posixpath.dirname(info.name), info.linkname)
            elif info.isfile():
                if info.issparse():
                    allowance.spend(info.size, self.path)
                header = info if info.issparse() else None
                yield info.name, Member(info.offset_data, info.size, header)


def members_of(file: IO[bytes], path: str) -> Iterator[tarfile.TarInfo]:
    """Raises `ValueError` or `TarError` for a damaged file, and `DataError` past a limit."""
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:") as tar:
        empty = 0
        for count, info in enumerate(iter(tar.next, None), start=1):
            # tarfile would keep every header in memory.
            tar.members.clear()  # type: ignore[attr-defined]
            if not info.size and not info.linkname:
                empty += 1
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
        if b"ustar" in file.read(_READ_BYTES):
            raise ValueError(
                "another tar file follows its end, as when several are joined with `cat`: "
                "keep them apart, or extract it with `tar --ignore-zeros`"
            )


def located_members(file: IO[bytes], path: str) -> Iterator[tarfile.TarInfo]:
    """Members whose `offset_data` and `size` find their bytes, or whose size is `BY_NAME`."""
    earlier: dict[str, tuple[int, int]] = {}
    for info in members_of(file, path):
        if info.islnk():
            if info.linkname not in earlier:
                raise ValueError(f"{info.name} links to nothing; run tar with --hard-dereference")
            info.type = tarfile.REGTYPE
            if is_image(info.name):  # Its offset identifies an image, so two must not share one.
                info.size = BY_NAME
            else:
                info.offset_data, info.size = earlier[info.linkname]
        elif info.issparse() and is_image(info.name):
            info.size = BY_NAME
        earlier[info.name] = info.offset_data, info.size
        yield info


def compression_of(blob: Blob) -> str | None:
    """Told by the first bytes, as a browser may decompress a download and keep its name."""
    head = blob.read(0, tarfile.BLOCKSIZE)
    if head[257:262] == b"ustar":
        return None
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def decompressed(
    blob: Blob, compression: str, path: str, allowance: Allowance, *, earns: bool
) -> Iterator[bytes]:
    """The plain tar file, in chunks. If it `earns`, its compressed bytes add to the allowance."""
    opener = _opener(compression, path)
    position = 0
    try:
        with blob.open(_READ_BYTES) as file, opener(file) as stream:
            for chunk in iter(partial(stream.read, _READ_BYTES), b""):
                # Counted chunk by chunk, so that a file built to fill the disk is refused early.
                if earns:
                    allowance.earn(file.tell() - position)
                    position = file.tell()
                allowance.spend(len(chunk), path)
                yield chunk
    except RefgameError:
        raise
    except Exception as error:  # Each codec has errors of its own.
        raise_if_passing(error, f"extract {path}")
        raise DataError(f"cannot extract {path}, which may be truncated: {error}") from error


def _opener(compression: str, path: str) -> Callable[[IO[bytes]], IO[bytes]]:
    # Python has zstd from 3.14 on.
    modules = ("compression.zstd", "zstandard") if compression == "zstd" else (compression,)
    for module in modules:
        try:
            return import_module(module).open  # type: ignore[no-any-return]
        except ImportError:
            continue
    raise BackendError(f"{path} needs the package `{modules[-1]}`: install it, or extract the file")
