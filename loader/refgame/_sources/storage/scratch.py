"""Where archives and row groups are extracted to, and how much archives may expand."""

import os
from collections.abc import Iterable

from ..._errors import DataError, ReadFault
from ..._runtime.files import nameless_file
from ..._runtime.locks import Lock
from .blob import Blob

FREE_BYTES = 256 << 20
MOST_RATIO = 200


class Allowance:
    """Stops archives that are built to fill the disk, alone, together or inside each other."""

    def __init__(self) -> None:
        self._left = FREE_BYTES

    def earn(self, stored_bytes: int) -> None:
        """Only for an outermost archive, or each level of nesting would multiply the limit."""
        self._left += MOST_RATIO * stored_bytes

    def spend(self, extracted_bytes: int, path: str) -> None:
        if extracted_bytes > self._left:
            raise DataError(
                f"{path} expands to more than the limit of {FREE_BYTES >> 20} MiB plus "
                f"{MOST_RATIO} times its size: if you trust it, extract it and open the folder"
            )
        self._left -= extracted_bytes


class Scratch:
    """One nameless file in `$TMPDIR`, which goes with its process however that ends."""

    def __init__(self) -> None:
        self._file, self._limit = nameless_file(self, "extract")
        self._used = 0
        self._lock = Lock()

    @property
    def room(self) -> int:
        return self._limit - self._used

    def keep(self, chunks: Iterable[bytes], path: str) -> Blob:
        if self._lock.is_mine():  # A signal handler would write into the midst of other chunks.
            raise ReadFault(f"cannot extract {path} while another file is being extracted")
        with self._lock:
            start = self._used
            for chunk in chunks:
                if len(chunk) > self.room:
                    raise ReadFault(
                        f"{path} does not fit into half of the free space in $TMPDIR: "
                        "set that to a larger disk, or extract the archive"
                    )
                self._append(chunk, path)
            return Blob(self._used, self._read).part(start, self._used - start)

    def _append(self, chunk: bytes, path: str) -> None:
        try:
            self._file.seek(self._used)
            while chunk:
                written = self._file.write(chunk)
                chunk = chunk[written:]
                self._used += written
        except OSError as error:
            raise ReadFault(f"cannot extract {path} to $TMPDIR: {error.strerror}") from error

    def _read(self, offset: int, size: int) -> bytes:
        if hasattr(os, "pread"):  # It leaves the position alone, which a forked child shares.
            return os.pread(self._file.fileno(), size, offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)
