"""Connections to one replica. `http.client` is used since it alone reads straight into a buffer."""

import http.client
import os
import ssl
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import cast
from urllib.parse import quote, urlsplit

from .._errors import OptionError
from .response import Response

_Idle = dict[int, deque[http.client.HTTPConnection]]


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
        connection, response = self._send("POST" if body else "GET", path, body, headers)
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
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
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
                connection.request(method, self._prefix + path, body, dict(headers))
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
