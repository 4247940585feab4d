"""Limits on what one connection may hold: time, and bytes before a request's body."""

import asyncio
import json
import sys
from collections import deque
from contextlib import suppress
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from .connections import Connections

if sys.platform == "linux":
    import fcntl
    import termios

_LONGEST_HEAD = 64 << 10
_LEAST_BODY_PER_TIMEOUT = 16 << 10
_MOST_PIPELINED = 32
_CHECKS_PER_TIMEOUT = 4


class LimitedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, with a deadline whenever it is the client's turn to send or to read.

    Events move the deadline, and a timer looks at it a few times in each `--stall-timeout`.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._all, self._patience = Connections.current, Connections.current.settings.stall_timeout
        self._unanswered = 0  # Below 0 while the body of a refused request is still coming.
        self._requests: deque[RequestResponseCycle] = deque()
        self._is_mid_request = False
        self._head_bytes = self._body_bytes = 0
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
        self._is_mid_request, self._body_bytes = True, 0
        self._allow(self._patience)

    def on_headers_complete(self) -> None:
        if len(self._requests) >= _MOST_PIPELINED:
            self.drop()
        elif len(self.url) + sum(len(n) + len(v) + 4 for n, v in self.headers) > _LONGEST_HEAD:
            self._refuse_head()
        if self.transport.is_closing():
            raise ConnectionAbortedError  # Stops the parser.
        self._head_bytes = 0
        super().on_headers_complete()
        self._requests.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._head_bytes, before = 0, self._body_bytes
        self._body_bytes += len(body)
        has_advanced = before % _LEAST_BODY_PER_TIMEOUT + len(body) >= _LEAST_BODY_PER_TIMEOUT
        if has_advanced and before <= self._all.settings.max_request:
            self._allow(self._patience)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_mid_request, self._head_bytes = False, 0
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
        self._allow(self._patience if self._is_mid_request else self.timeout_keep_alive)

    def _check(self) -> None:
        self._timer = self.loop.call_later(self._patience / _CHECKS_PER_TIMEOUT, self._check)
        before, self._unsent = self._unsent, self._count_unsent()
        if any(self._unsent):
            if self._unsent != before:
                self._allow(self._patience)
            elif self.loop.time() > self._deadline:
                self.drop()
        elif self.transport.is_closing():
            self.drop()
        elif self.is_being_answered or any(before):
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
        if sys.platform == "linux" and (connected := self.transport.get_extra_info("socket")):
            with suppress(OSError, ValueError):
                in_kernel = fcntl.ioctl(connected.fileno(), termios.TIOCOUTQ, in_kernel)
        return self.transport.get_write_buffer_size(), int.from_bytes(in_kernel, sys.byteorder)

    def _refuse_head(self) -> None:
        detail = f"a request's line and headers may have at most {_LONGEST_HEAD:,} bytes"
        self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, detail)

    def _refuse(self, status: HTTPStatus, detail: str) -> None:
        """Closes the connection, saying why unless that would pass for another reply."""
        if not (self._unanswered or self.transport.is_closing()):
            body = json.dumps({"detail": detail})
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\nconnection: close\r\n"
            head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
            self.transport.write((head + body).encode())
        self.transport.close()
