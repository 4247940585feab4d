"""Connections to one replica, and its replies: perhaps slow, and perhaps changed by a proxy.

`http.client` is used since it alone reads straight into a buffer.
"""

import gzip
import http.client
import io
import os
import socket
import ssl
import time
import weakref
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, cast
from urllib.parse import quote, urlsplit

from .._errors import OptionError
from .wire import Damaged

_LEAST_BYTES_PER_TIMEOUT = 64 << 10
_LONGEST_RETRY_AFTER = 300
_PIECE = 1 << 16
_Idle = dict[int, deque[http.client.HTTPConnection]]


class Response(http.client.HTTPResponse):
    """Gives the body that the service sent, whether it comes whole, in chunks or in gzip."""

    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        self.fp = io.BufferedReader(_Paced(self.fp.detach(), sock.gettimeout() or float("inf")))

    @cached_property
    def encoding(self) -> str:
        return self.getheader("Content-Encoding", "").strip().lower() or "identity"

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


class Replica:
    """A replica's address, its idle connections, and how its last requests went."""

    def __init__(self, url: str, timeout: float, tls: ssl.SSLContext | None) -> None:
        try:
            parts = urlsplit(url)
            # Without a port, `http.client` would take the end of an IPv6 address for one.
            usual_port = 443 if parts.scheme == "https" else 80
            self._address = (parts.hostname or "", parts.port or usual_port)
            # A malformed host fails here, and not at each later try to connect.
            self._address[0].encode("idna")
            http.client.HTTPConnection(*self._address)
        except (ValueError, http.client.InvalidURL) as error:
            raise OptionError(f"{url!r} is not a URL: {error}") from None
        if parts.username or parts.password:
            raise OptionError("a URL must not hold credentials: pass token")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query:
            raise OptionError(f"a service's URL is like 'http://host:8000'; got {url!r}")
        self.url = url
        self._prefix = quote(parts.path.rstrip("/"), safe="/%")
        self.name = f"{self._address[0]}:{self._address[1]}{self._prefix}"
        """What decides its share of the items, however its URL is spelled."""
        self._timeout = timeout
        self._tls = tls if parts.scheme == "https" else None
        self.failures = 0
        self.is_down = False
        """Whether its last request failed, other than by a reply that asked for patience."""
        self.failing_since = 0.0
        self.resting_until = 0.0
        self.problem = "not tried"
        # By process, since a forked child must not talk on its parent's connections.
        self._idle: _Idle = defaultdict(deque)
        weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def exchange(
        self, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Iterator[Response]:
        """A GET, or with a body a POST. The connection is kept if the reply is read to its end."""
        connection, response = self._send(path, body, headers)
        is_reusable = False
        try:
            yield response
            is_reusable = response.isclosed() and not response.will_close
        finally:
            if is_reusable:
                self._idle[os.getpid()].append(connection)
            else:
                response.close()
                connection.close()

    def _send(
        self, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> tuple[http.client.HTTPConnection, Response]:
        while True:
            try:
                connection = self._idle[os.getpid()].pop()
                is_reused = True
            except IndexError:
                connection = self._connect()
                is_reused = False
            try:
                connection.response_class = Response
                connection.request(
                    "POST" if body else "GET", self._prefix + path, body, dict(headers)
                )
                return connection, cast(Response, connection.getresponse())
            except BaseException as error:
                connection.close()
                # Servers close idle connections, which is no failure.
                if not (is_reused and isinstance(error, ConnectionError | ssl.SSLError)):
                    raise

    def _connect(self) -> http.client.HTTPConnection:
        if self._tls:
            return http.client.HTTPSConnection(
                *self._address, timeout=self._timeout, context=self._tls
            )
        return http.client.HTTPConnection(*self._address, timeout=self._timeout)


def _close_all(idle: _Idle) -> None:
    for connections in idle.values():
        for connection in connections:
            connection.close()


def _timestamp(date: str) -> float:
    """0 for what is not a date."""
    try:
        parts = parsedate_tz(date)
        return float(mktime_tz(parts)) if parts else 0
    except (ValueError, OverflowError):
        return 0
