"""Reads zip files in place.

`zipfile` reads the directory. It would read members one at a time, through a position that a forked
child shares, so each is fetched here with a read of its own.
"""

import posixpath
import struct
import zipfile
import zlib
from collections.abc import Iterator
from stat import S_ISLNK
from typing import IO, NamedTuple

from ..._errors import DataError, some
from ..._runtime.faults import raise_if_passing
from .archive import MOST_MEMBERS, Archive, Keep, too_many_members
from .blob import Blob
from .scratch import Allowance

_HEADER = struct.Struct("<4s22xHH")
"""Before each member: a signature, and the lengths of the name and the extras that follow."""
_USUAL_HEADER_BYTES = 512
_CHUNK_BYTES = 4 << 20
_MOST_LINK_BYTES = 4096
_ENCRYPTED = 0x1
_MOST_DIRECTORY_BYTES = 200 * MOST_MEMBERS
_DAMAGED = "it is damaged in its zip file"


class _Member(NamedTuple):
    header: int
    stored_size: int
    size: int
    checksum: int
    is_deflated: bool


class Zip(Archive[_Member]):
    def __init__(self, path: str, blob: Blob, allowance: Allowance) -> None:
        super().__init__(path, blob)
        infos = self._directory()
        allowance.spend(sum(info.file_size for info in infos), path)
        # Some of Windows' own tools separate folders by backslashes.
        has_slashes = any("/" in info.filename.rstrip("/") for info in infos)
        files = []
        for info in infos:
            name = info.filename if has_slashes else info.filename.replace("\\", "/")
            if not name.endswith("/"):
                files.append((name, info))
        self._require_readable(files)
        self.index((name, self._member(name, info)) for name, info in files)

    def read(self, name: str) -> bytes:
        return b"".join(self._chunks(self.members[name]))

    def contents(self, name: str, keep: Keep) -> Blob:
        member = self.members[name]
        if member.is_deflated:
            return keep(self._chunks(member))
        return self._stored(member, ahead=0)

    def _directory(self) -> list[zipfile.ZipInfo]:
        try:
            with self.blob.open() as file:
                self._check_last_record(file)
                # macOS and Linux write UTF-8 names without saying so.
                with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
                    return archive.infolist()
        except UnicodeDecodeError as error:
            raise DataError(
                f"in {self.path}, the name {error.object!r} is not UTF-8: extract it and open "
                "the folder, or zip it again with UTF-8 names"
            ) from None
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            raise_if_passing(error, f"read {self.path}")
            message = f"cannot read {self.path}: {error}"
            if "not a zip" in str(error):
                message += ", or it is truncated"
            raise DataError(message) from error

    def _check_last_record(self, file: IO[bytes]) -> None:
        """It has the counts, which `ZipFile` tells only after it has listed every member."""
        record = zipfile._EndRecData(file)  # type: ignore[attr-defined]
        if not record:
            return
        _, part_number, _, _, members, directory_bytes = record[:6]
        if members > MOST_MEMBERS or directory_bytes > _MOST_DIRECTORY_BYTES:
            raise too_many_members(self.path)
        if part_number:
            raise ValueError("it is the last of several parts; join them with `zip -s 0`")

    def _require_readable(self, files: list[tuple[str, zipfile.ZipInfo]]) -> None:
        locked = [name for name, info in files if info.flag_bits & _ENCRYPTED]
        if locked:
            raise DataError(f"in {self.path}, {some(locked)} are encrypted: extract it first")
        known = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        others = [name for name, info in files if info.compress_type not in known]
        if others:
            raise DataError(
                f"in {self.path}, {some(others)} are neither stored nor deflated: "
                "extract it, or make it again with `zip -r`"
            )

    def _member(self, name: str, info: zipfile.ZipInfo) -> _Member | str:
        """The member, or for a symbolic link, the name that it leads to."""
        is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
        member = _Member(
            info.header_offset, info.compress_size, info.file_size, info.CRC, is_deflated
        )
        unix_mode = info.external_attr >> 16
        if S_ISLNK(unix_mode) and member.size <= _MOST_LINK_BYTES:
            target = b"".join(self._chunks(member)).decode(errors="surrogateescape")
            return posixpath.join(posixpath.dirname(name), target)
        return member

    def _stored(self, member: _Member, ahead: int) -> Blob:
        """The member as it is stored. `ahead` bytes of it are read together with its header."""
        first = self.blob.read(member.header, _USUAL_HEADER_BYTES + ahead)
        signature, name_bytes, extra_bytes = _HEADER.unpack_from(first.ljust(_HEADER.size))
        if signature != b"PK\3\4":
            raise OSError(_DAMAGED)
        start = _HEADER.size + name_bytes + extra_bytes
        if start + member.stored_size <= len(first):
            return Blob(member.stored_size, lambda at, size: first[start + at : start + at + size])
        return self.blob.part(member.header + start, member.stored_size)

    def _chunks(self, member: _Member) -> Iterator[bytes]:
        """The member's real bytes. Raises at the end if their size or checksum is wrong."""
        # A small member comes with its header, which saves a request to a bucket.
        ahead = member.stored_size if member.stored_size <= _CHUNK_BYTES else 0
        chunks = self._stored(member, ahead).chunks(_CHUNK_BYTES)
        if member.is_deflated:
            chunks = _inflated(chunks)
        size = checksum = 0
        for chunk in chunks:
            size += len(chunk)
            checksum = zlib.crc32(chunk, checksum)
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
