import socketserver
import threading
from contextlib import suppress

import pytest


@pytest.fixture(scope="module")
def meddler(server):
    """Passes requests on to the real service, and each whole reply through `change`."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            path = self.rfile.readline().split()[1].decode()
            lines = [line.lower() for line in iter(self.rfile.readline, b"\r\n")]
            length = sum(int(line[15:]) for line in lines if line.startswith(b"content-length:"))
            status, headers, body = server.request(path, self.rfile.read(length) or None)
            head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            reply = f"HTTP/1.1 {status} OK\r\nConnection: close\r\n{head}\r\n".encode() + body
            with suppress(ConnectionError):
                self.wfile.write(proxy.change(reply))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.url = f"http://127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever).start()
        yield proxy
        proxy.shutdown()
