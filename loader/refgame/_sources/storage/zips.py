"""Reads zip files in place.

A `ZipFile` would read members one at a time, through a position that a forked child shares. So it
reads only the directory, and each member gets a file object of its own.
"""

import posixpath
import struct
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from stat import S_ISLNK
from typing import IO

from ..._errors import DataError, some
from ..._runtime.faults import raise_if_passing
from .archive import CHUNK_BYTES, MOST_MEMBERS, Archive, Member, too_many_members
from .blob import Blob
from .scratch import Allowance

_HEADER = struct.Struct("<4s22xHH")
"""Before each member: a signature, and the lengths of the name and the extras that follow."""
_USUAL_HEADER_BYTES = 512
_MOST_LINK_BYTES = 4096
_ENCRYPTED = 0x1
_MOST_DIRECTORY_BYTES = 200 * MOST_MEMBERS
_DAMAGED = "it is damaged in its zip file"


class Zip(Archive):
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

    def in_place(self, member: Member) -> Blob | None:
        is_stored = member.header.compress_type == zipfile.ZIP_STORED
        return self._stored(member, ahead=0) if is_stored else None

    def chunks(self, member: Member) -> Iterator[bytes]:
        # A small member comes with its header, which saves a request to a bucket.
        stored_size = member.header.compress_size
        stored = self._stored(member, ahead=stored_size if stored_size <= CHUNK_BYTES else 0)
        try:
            with zipfile.ZipExtFile(stored.open(), "r", member.header) as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise OSError(_DAMAGED) from error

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

    def _member(self, name: str, info: zipfile.ZipInfo) -> Member | str:
        """The member, or for a symbolic link, the name that it leads to."""
        member = Member(info.header_offset, info.file_size, info)
        unix_mode = info.external_attr >> 16
        if S_ISLNK(unix_mode) and member.size <= _MOST_LINK_BYTES:
            target = b"".join(self.chunks(member)).decode(errors="surrogateescape")
            return posixpath.join(posixpath.dirname(name), target)
        return member

    def _stored(self, member: Member, ahead: int) -> Blob:
        """The member as it is stored. `ahead` bytes of it are read together with its header."""
        first = self.blob.read(member.offset, _USUAL_HEADER_BYTES + ahead)
        signature, name_bytes, extra_bytes = _HEADER.unpack_from(first.ljust(_HEADER.size))
        if signature != b"PK\3\4":
            raise OSError(_DAMAGED)
        start = _HEADER.size + name_bytes + extra_bytes
        size = member.header.compress_size
        if start + size <= len(first):
            return Blob(size, lambda at, count: first[start + at : start + at + count])
        return self.blob.part(member.offset + start, size)
