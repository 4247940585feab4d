"""Reads zip files in place.

`zipfile` reads the directory. It would read members one at a time, through a position that a forked
child shares, so each is fetched here with a read of its own.
"""

import posixpath
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from stat import S_ISLNK
from typing import NamedTuple

from ..._errors import DataError, some
from ..._runtime.faults import raise_if_passing
from .archive import MOST_MEMBERS, Archive, Keep, too_many_members
from .blob import Blob
from .scratch import Allowance

_HEADER = struct.Struct("<4s22xHH")
"""Before each member: a signature, and the lengths of the name and the extras that follow."""
_USUAL_HEADER_BYTES, _CHUNK_BYTES, _MOST_LINK_BYTES = 512, 4 << 20, 4096
_ENCRYPTED, _UTF8, _UNICODE_PATH = 0x1, 0x800, 0x7075
_MOST_DIRECTORY_BYTES = 200 * MOST_MEMBERS
_DAMAGED = "it is damaged in its zip file"


class _Member(NamedTuple):
    header: int
    packed_size: int
    size: int
    checksum: int
    is_deflated: bool


class Zip(Archive[_Member]):
    def __init__(self, path: str, blob: Blob, allowance: Allowance) -> None:
        super().__init__(path, blob)
        infos = self._directory()
        allowance.spend(sum(info.file_size for info in infos), path)
        names = list(map(_name, infos))
        if guessed := [name for name, is_sure in names if not is_sure]:
            self.notes.append(
                f"{path} does not say how its names are encoded, so they are read as code page "
                f"437: if {some(guessed, 3)} look wrong, pack it again with UTF-8 names"
            )
        # Some of Windows' own tools write its separator.
        separator = "/" if any("/" in name.rstrip("/") for name, _ in names) else "\\"
        paths = (name.replace(separator, "/") for name, _ in names)
        files = [pair for pair in zip(paths, infos, strict=True) if not pair[0].endswith("/")]
        self._require_readable(files)
        self.index((name, self._member(name, info)) for name, info in files)

    def size(self, name: str) -> int:
        return self.members[name].size

    def read(self, name: str) -> bytes:
        return b"".join(self._chunks(self.members[name]))

    def contents(self, name: str, keep: Keep) -> Blob:
        member = self.members[name]
        return keep(self._chunks(member)) if member.is_deflated else self._packed(member, 0)

    def _directory(self) -> list[zipfile.ZipInfo]:
        try:
            with self.blob.open() as file:
                # The last record has the counts, which `ZipFile` tells only after listing all.
                end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
                if end and (end[4] > MOST_MEMBERS or end[5] > _MOST_DIRECTORY_BYTES):
                    raise too_many_members(self.path)
                if end and end[1]:
                    raise ValueError("it is the last of several parts; join them with `zip -s 0`")
                with zipfile.ZipFile(file) as archive:
                    return archive.infolist()
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            raise_if_passing(error, f"read {self.path}")
            cut = ", or it is truncated" * ("not a zip" in str(error))
            raise DataError(f"cannot read {self.path}: {error}{cut}") from error

    def _require_readable(self, files: list[tuple[str, zipfile.ZipInfo]]) -> None:
        if locked := [name for name, info in files if info.flag_bits & _ENCRYPTED]:
            raise DataError(f"in {self.path}, {some(locked)} are encrypted: unpack it first")
        known = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if others := [name for name, info in files if info.compress_type not in known]:
            raise DataError(
                f"in {self.path}, {some(others)} are neither stored nor deflated: "
                "unpack it, or pack it again with `zip -r`"
            )

    def _member(self, name: str, info: zipfile.ZipInfo) -> _Member | str:
        sizes = info.compress_size, info.file_size
        member = _Member(info.header_offset, *sizes, info.CRC, bool(info.compress_type))
        if S_ISLNK(info.external_attr >> 16) and member.size <= _MOST_LINK_BYTES:
            target = b"".join(self._chunks(member)).decode(errors="surrogateescape")
            return posixpath.join(posixpath.dirname(name), target)
        return member

    def _packed(self, member: _Member, ahead: int) -> Blob:
        """The member as it is stored. Up to `ahead` bytes of it come with its header."""
        first = self.blob.read(member.header, _USUAL_HEADER_BYTES + min(member.packed_size, ahead))
        signature, *lengths = _HEADER.unpack_from(first.ljust(_HEADER.size))
        if signature != b"PK\3\4":
            raise OSError(_DAMAGED)
        if (start := _HEADER.size + sum(lengths)) + member.packed_size <= len(first):
            return Blob(member.packed_size, lambda at, size: first[start + at : start + at + size])
        return self.blob.part(member.header + start, member.packed_size)

    def _chunks(self, member: _Member) -> Iterator[bytes]:
        packed = self._packed(member, _CHUNK_BYTES * (member.packed_size <= _CHUNK_BYTES))
        chunks = (packed.read(at, _CHUNK_BYTES) for at in range(0, packed.size, _CHUNK_BYTES))
        size = checksum = 0
        for chunk in _inflated(chunks) if member.is_deflated else chunks:
            size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
            if size > member.size:
                break
            yield chunk
        if (size, checksum) != (member.size, member.checksum):
            raise OSError(_DAMAGED)


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for chunk in chunks:
            while chunk and not stream.eof:
                yield stream.decompress(chunk, _CHUNK_BYTES)
                chunk = stream.unconsumed_tail
        yield stream.flush()
    except zlib.error as error:
        raise OSError(_DAMAGED) from error


def _name(info: zipfile.ZipInfo) -> tuple[str, bool]:
    """The member's name, and whether its encoding is known."""
    if info.flag_bits & _UTF8 or info.orig_filename.isascii():
        return info.filename, True
    raw, extras = info.orig_filename.encode("cp437"), info.extra
    while len(extras) >= 4:  # Some archivers add the name in UTF-8, after the old one's checksum.
        kind, size = struct.unpack_from("<HH", extras)
        if kind == _UNICODE_PATH and extras[5:9] == struct.pack("<I", zlib.crc32(raw)):
            raw = extras[9 : 4 + size]
        extras = extras[4 + size :]
    with suppress(UnicodeDecodeError):  # macOS and Linux write UTF-8 without saying so.
        return raw.decode(), True
    return info.filename, False
