"""Keeps the number of connections within the process's file descriptors."""

import asyncio
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar, Protocol, cast

from .settings import Settings

if sys.platform == "win32":
    from asyncio import SelectorEventLoop as Loop
else:
    import resource

    from uvloop import Loop

_MOST_CONNECTIONS = 3072
# The other descriptors are for images and the disk cache.
_SHARE_OF_DESCRIPTORS = 3 / 4


class Connection(Protocol):
    @property
    def is_being_answered(self) -> bool: ...

    def drop(self) -> None: ...


class Connections:
    """A worker's open connections, from the one that has been quiet longest to the newest.

    A newcomer is never turned away, since it may be a health check. Another makes room for it.
    """

    current: ClassVar["Connections"]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        descriptors = _claim_descriptors(int(_MOST_CONNECTIONS / _SHARE_OF_DESCRIPTORS))
        self.most = int(descriptors * _SHARE_OF_DESCRIPTORS)
        self._open: dict[Connection, None] = {}

    def add(self, connection: Connection) -> None:
        """Enters it as the newest, whether or not it was known."""
        self.discard(connection)
        if len(self._open) >= self.most:
            waiting = (other for other in self._open if not other.is_being_answered)
            self.discard(oldest := next(waiting, next(iter(self._open))))
            oldest.drop()
        self._open[connection] = None

    def discard(self, connection: Connection) -> None:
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
    is_being_answered = False

    def __init__(self, http: Callable[[], asyncio.Protocol], context: ssl.SSLContext) -> None:
        self._http, self._context = http, context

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
