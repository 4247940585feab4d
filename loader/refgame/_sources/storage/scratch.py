"""Where archives are unpacked to, and how much they may unpack to."""

import os
from collections.abc import Iterable

from ..._errors import DataError, ReadFault
from ..._runtime.files import nameless_file
from ..._runtime.locks import Lock
from .blob import Blob

FREE_BYTES, MOST_RATIO = 256 << 20, 200


class Allowance:
    """Stops archives that are built to fill the disk, alone, together or inside each other."""

    def __init__(self) -> None:
        self._left = FREE_BYTES

    def earn(self, packed_bytes: int) -> None:
        """For bytes that are really stored, which those of an archive inside another are not."""
        self._left += MOST_RATIO * packed_bytes

    def spend(self, unpacked_bytes: int, path: str) -> None:
        if unpacked_bytes > self._left:
            raise DataError(
                f"{path} unpacks to more than the limit of {FREE_BYTES >> 20} MiB plus "
                f"{MOST_RATIO} times its size: if you trust it, unpack it and open the folder"
            )
        self._left -= unpacked_bytes


class Scratch:
    """One nameless file in `$TMPDIR`, which goes with its process however that ends."""

    def __init__(self) -> None:
        self._file, self._limit = nameless_file(self, "unpack")
        self._used, self._lock = 0, Lock()

    @property
    def room(self) -> int:
        return self._limit - self._used

    def keep(self, chunks: Iterable[bytes], path: str) -> Blob:
        with self._lock:
            start = self._used
            for chunk in chunks:
                if len(chunk) > self.room:
                    raise ReadFault(
                        f"{path} does not fit into half of the free space in $TMPDIR: "
                        "set that to a larger disk, or unpack the archive"
                    )
                self._append(chunk, path)
            return Blob(self._used, self._read).part(start, self._used - start)

    def _append(self, chunk: bytes, path: str) -> None:
        try:
            self._file.seek(self._used)
            while chunk:
                chunk = chunk[(written := self._file.write(chunk)) :]
                self._used += written
        except OSError as error:
            raise ReadFault(f"cannot unpack {path} to $TMPDIR: {error.strerror}") from error

    def _read(self, offset: int, size: int) -> bytes:
        if hasattr(os, "pread"):  # It leaves the position alone, which a forked child shares.
            return os.pread(self._file.fileno(), size, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)
