"""Sends bytes without the GIL, so that the next reply can be built meanwhile."""

import asyncio
import os
import sys
from contextlib import suppress
from typing import Any, cast


def with_direct_writes(transport: asyncio.Transport) -> asyncio.Transport:
    """TLS must go through its transport, and Windows has no uvloop."""
    if sys.platform == "win32" or transport.get_extra_info("sslcontext"):
        return transport
    return cast(asyncio.Transport, _DirectWrites(transport))


class _DirectWrites:
    """A transport that first offers its bytes to the socket itself.

    uvloop does the same, but holds the GIL for as long as the kernel copies them.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._descriptor: int = transport.get_extra_info("socket").fileno()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes | memoryview) -> None:
        sent = 0
        # Earlier bytes must go first, and a closed socket's descriptor may be another's by now.
        if data and not (self._transport.get_write_buffer_size() or self._transport.is_closing()):
            # The transport waits for a full socket, and closes a broken one.
            with suppress(OSError):
                sent = os.write(self._descriptor, data)
        if sent < len(data):
            self._transport.write(data[sent:])
