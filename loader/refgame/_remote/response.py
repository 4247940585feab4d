"""A reply as it arrives: perhaps slowly, and perhaps changed by a proxy."""

import gzip
import http.client
import io
import socket
import time
import zlib
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any

from .wire import Damaged

_LEAST_BYTES_PER_TIMEOUT = 64 << 10
_LONGEST_RETRY_AFTER = 300
_PIECE = 1 << 16


class Response(http.client.HTTPResponse):
    """Gives the body that the service sent, whether it comes whole, in chunks or in gzip."""

    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_Paced(self.fp.detach(), sock.gettimeout() or float("inf")))

    @cached_property
    def encoding(self) -> str:
        return self.getheader("Content-Encoding", "").strip().lower() or "identity"

    @property
    def is_readable(self) -> bool:
        return self.encoding in ("identity", "gzip")

    @property
    def body_length(self) -> int | None:
        return self.length if self.encoding == "identity" else None

    def retry_after(self) -> float:
        """The seconds that the sender asks us to wait."""
        asked = self.getheader("Retry-After", "").strip()
        if asked.isdecimal():
            return min(float(asked), _LONGEST_RETRY_AFTER)
        # It is a date, by the sender's clock, which may differ from ours.
        now = _timestamp(self.getheader("Date", "")) or time.time()
        return min(max(_timestamp(asked) - now, 0), _LONGEST_RETRY_AFTER)

    def fill(self, buffer: memoryview) -> None:
        while buffer:
            count = self._read_some(buffer)
            if not count:
                raise Damaged("it is cut short")
            buffer = buffer[count:]

    def read_up_to(self, most: int) -> bytes:
        body = bytearray()
        piece = memoryview(bytearray(min(most, _PIECE)))
        while len(body) < most:
            count = self._read_some(piece[: most - len(body)])
            if not count:
                break
            body += piece[:count]
        return bytes(body)

    def _read_some(self, buffer: memoryview) -> int:
        try:
            if self.encoding == "gzip":
                return self._unzipped.readinto(buffer[:_PIECE])
            return self.readinto(buffer)
        except (ValueError, OverflowError, EOFError, zlib.error) as error:
            raise Damaged(f"its chunks or its gzip are malformed ({error})") from error

    @cached_property
    def _unzipped(self) -> gzip.GzipFile:
        return gzip.GzipFile(fileobj=self, mode="rb")


class _Paced(io.RawIOBase):
    """Times out a reply that only trickles. A socket's own timeout starts again with each byte."""

    def __init__(self, raw: io.RawIOBase, timeout: float) -> None:
        self._raw = raw
        self._timeout = timeout
        self._bytes_due = 0
        self._deadline = 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._raw.readinto(buffer) or 0
        now = time.monotonic()
        self._bytes_due -= count
        if self._bytes_due <= 0:
            self._bytes_due = _LEAST_BYTES_PER_TIMEOUT
            self._deadline = now + self._timeout
        elif count and now > self._deadline:
            raise TimeoutError("the reply only trickles")
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()


def _timestamp(date: str) -> float:
    """0 for what is not a date."""
    try:
        parts = parsedate_tz(date)
        return float(mktime_tz(parts)) if parts else 0
    except (ValueError, OverflowError):
        return 0
