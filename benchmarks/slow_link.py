"""A loopback proxy whose replies share a link of some bytes a second: `TARGET RATE PORT`."""

import socket
import sys
import threading
import time
from contextlib import suppress

_PIECE = 1 << 18
# A sleep that ends this much late is made up for, so that a busy machine does not slow the link.
_SLACK_SECONDS = 0.01


class Link:
    def __init__(self, rate: float) -> None:
        self._rate, self._free_at, self._lock = rate, 0.0, threading.Lock()

    def carry(self, size: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._free_at = max(self._free_at, now - _SLACK_SECONDS) + size / self._rate
            wait = self._free_at - now
        time.sleep(max(wait, 0))


def pass_on(source: socket.socket, target: socket.socket, link: Link) -> None:
    buffer = memoryview(bytearray(_PIECE))
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while size := source.recv_into(buffer):
            link.carry(size)
            target.sendall(buffer[:size])
        target.shutdown(socket.SHUT_WR)


def main() -> None:
    target, rate, port = map(int, sys.argv[1:])
    listener, up, down = socket.create_server(("127.0.0.1", port)), Link(rate), Link(rate)
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", target))
        for way in ((client, server, up), (server, client, down)):
            threading.Thread(target=pass_on, args=way, daemon=True).start()


if __name__ == "__main__":
    main()
