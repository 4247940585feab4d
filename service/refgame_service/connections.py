"""Limits on connections: their number, their time, and the bytes before a request's body."""

from __future__ import annotations

import asyncio
import json
import socket
import ssl
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, ClassVar, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from .direct_writes import with_direct_writes
from .settings import Settings

if sys.platform == "win32":
    from asyncio import SelectorEventLoop as Loop
else:
    import fcntl
    import resource
    import termios

    from uvloop import Loop

_MOST_CONNECTIONS = 3072
# The other descriptors are for images and the disk cache.
_SHARE_OF_DESCRIPTORS = 3 / 4
_LONGEST_HEAD = 64 << 10
_LEAST_BODY_PER_TIMEOUT = 16 << 10
_MOST_PIPELINED = 32
_CHECKS_PER_TIMEOUT = 4


class Connections:
    """A worker's open connections, from the one that has been quiet longest to the newest.

    A newcomer is never turned away, since it may be a health check. Another makes room for it.
    """

    current: ClassVar[Connections]
    """This worker's. uvicorn makes the protocols, and has no way to pass it to them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        descriptors = _claim_descriptors(int(_MOST_CONNECTIONS / _SHARE_OF_DESCRIPTORS))
        self.most = int(descriptors * _SHARE_OF_DESCRIPTORS)
        self._open: dict[LimitedProtocol | _Handshake, None] = {}

    def add(self, connection: LimitedProtocol | _Handshake) -> None:
        """Enters it as the newest, whether or not it was known."""
        self.discard(connection)
        if len(self._open) >= self.most:
            waiting = (other for other in self._open if not other.is_being_answered)
            oldest = next(waiting, next(iter(self._open)))
            self.discard(oldest)
            oldest.drop()
        self._open[connection] = None

    def discard(self, connection: LimitedProtocol | _Handshake) -> None:
        self._open.pop(connection, None)


def _claim_descriptors(wanted: int) -> int:
    """Raises the soft limit if need be, and returns how many of `wanted` may be open."""
    if sys.platform == "win32":
        return 512  # All that `select` takes there.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    granted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < granted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (granted, hard))
    return granted


class CountingLoop(Loop):
    """Counts a TLS connection from its start. A plain loop hides it until the handshake ends."""

    async def create_server(self, protocol_factory: Any, *address: Any, **options: Any) -> Any:
        context = options.pop("ssl", None)
        factory = (lambda: _Handshake(protocol_factory, context)) if context else protocol_factory
        return await super().create_server(factory, *address, **options)


class _Handshake(asyncio.Protocol):
    """A TLS connection, until it has shaken hands and HTTP takes over."""

    is_being_answered = False

    def __init__(self, http: Callable[[], asyncio.Protocol], context: ssl.SSLContext) -> None:
        self._http = http
        self._context = context

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # The socket is taken from this transport before that has read anything.
        self._socket: socket.socket = transport.get_extra_info("socket").dup()
        cast(asyncio.Transport, transport).abort()
        self._task = asyncio.create_task(self._shake_hands())
        Connections.current.add(self)

    def drop(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    async def _shake_hands(self) -> None:
        connections = Connections.current
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                self._http,
                self._socket,
                ssl=self._context,
                ssl_handshake_timeout=connections.settings.stall_timeout,
            )
        except OSError:
            self._socket.close()
        finally:
            connections.discard(self)


class LimitedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, with a deadline whenever it is the client's turn to send or to read.

    Events move the deadline, and a timer looks at it a few times in each `--stall-timeout`.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(with_direct_writes(transport))
        self._all = Connections.current
        self._patience = self._all.settings.stall_timeout
        self._unanswered = 0  # Below 0 while the body of a refused request is still coming.
        self._requests: deque[RequestResponseCycle] = deque()
        self._is_mid_request = False
        self._head_bytes = 0
        self._body_bytes = 0
        self._unsent = (0, 0)
        self._allow(self._patience)
        self._timer = self.loop.call_later(self._patience / _CHECKS_PER_TIMEOUT, self._check)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._all.discard(self)
        # uvicorn tells only the last of pipelined requests that the client has gone.
        for request in self._requests:
            request.disconnected = True
            request.message_event.set()
        super().connection_lost(exc)

    @property
    def is_being_answered(self) -> bool:
        return self._unanswered > 0

    def drop(self) -> None:
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        # The parser gathers a line without telling us, so the raw bytes are counted as well.
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _LONGEST_HEAD:
            self._refuse_head()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_mid_request = True
        self._body_bytes = 0
        self._allow(self._patience)

    def on_headers_complete(self) -> None:
        header_bytes = sum(len(name) + len(value) + len(": \r\n") for name, value in self.headers)
        if len(self._requests) >= _MOST_PIPELINED:
            self.drop()
        elif len(self.url) + header_bytes > _LONGEST_HEAD:
            self._refuse_head()
        if self.transport.is_closing():
            raise ConnectionAbortedError  # Stops the parser.
        self._head_bytes = 0
        super().on_headers_complete()
        self._requests.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        before = self._body_bytes
        self._body_bytes += len(body)
        # Only real progress earns more time, or a body could trickle for ever.
        step = _LEAST_BODY_PER_TIMEOUT
        has_advanced = self._body_bytes // step > before // step
        if has_advanced and before <= self._all.settings.max_request:
            self._allow(self._patience)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_mid_request = False
        self._head_bytes = 0
        self._unanswered += 1
        self._start_turn()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._requests.popleft()
        self._unanswered -= 1
        self._start_turn()
        if not self.transport.is_closing():
            self._all.add(self)
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._unsent = (0, 0)
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def _allow(self, seconds: float) -> None:
        self._deadline = self.loop.time() + seconds

    def _start_turn(self) -> None:
        """Gives the client its time to finish a request, or to begin the next."""
        self._allow(self._patience if self._is_mid_request else self.timeout_keep_alive)

    def _check(self) -> None:
        self._timer = self.loop.call_later(self._patience / _CHECKS_PER_TIMEOUT, self._check)
        before = self._unsent
        self._unsent = self._count_unsent()
        if any(self._unsent):  # It is the client's turn to read.
            if self._unsent != before:
                self._allow(self._patience)
            elif self.loop.time() > self._deadline:
                self.drop()
        elif self.transport.is_closing():
            self.drop()
        elif self.is_being_answered or any(before):  # It is our turn, or was until just now.
            self._start_turn()
        elif self.loop.time() > self._deadline:
            if self._is_mid_request:
                self._refuse(HTTPStatus.REQUEST_TIMEOUT, "the request came too slowly")
            self.transport.close()

    def _count_unsent(self) -> tuple[int, int]:
        """The bytes in our buffer, and in the kernel's.

        The kernel holds megabytes, so a slow reader may take long to make any room in ours.
        """
        in_kernel = bytes(4)
        connected = self.transport.get_extra_info("socket")
        if sys.platform == "linux" and connected:
            with suppress(OSError, ValueError):
                in_kernel = fcntl.ioctl(connected.fileno(), termios.TIOCOUTQ, in_kernel)
        return self.transport.get_write_buffer_size(), int.from_bytes(in_kernel, sys.byteorder)

    def _refuse_head(self) -> None:
        detail = f"a request's line and headers may have at most {_LONGEST_HEAD:,} bytes"
        self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, detail)

    def _refuse(self, status: HTTPStatus, detail: str) -> None:
        """Closes the connection, saying why unless the client awaits an earlier reply."""
        if not (self._unanswered or self.transport.is_closing()):
            body = json.dumps({"detail": detail})
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\nconnection: close\r\n"
            head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
            self.transport.write((head + body).encode())
        self.transport.close()
