"""A run of bytes that any thread can read at any place."""

import io
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple


class Blob(NamedTuple):
    size: int
    fetch: Callable[[int, int], bytes]
    """Takes an offset and a size that lie within the blob."""

    def read(self, offset: int, size: int) -> bytes:
        """Those bytes, or as many as there are."""
        size = min(size, self.size - offset)
        return self.fetch(offset, size) if size > 0 and offset >= 0 else b""

    def chunks(self, size: int) -> Iterator[bytes]:
        return (self.read(offset, size) for offset in range(0, self.size, size))

    def part(self, start: int, size: int) -> "Blob":
        if start < 0 or start + size > self.size:
            raise OSError("its archive is truncated or damaged")
        return Blob(size, lambda offset, count: self.fetch(start + offset, count))

    def open(self, buffer_bytes: int = 1 << 16) -> IO[bytes]:
        return io.BufferedReader(_Cursor(self), buffer_bytes)


class _Cursor(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._blob.size}
        position = starts[whence] + offset
        if position < 0:
            raise OSError("it is truncated or damaged")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._blob.size)

    def _next(self, size: int) -> bytes:
        data = self._blob.read(self._position, size)
        self._position += len(data)
        return data
