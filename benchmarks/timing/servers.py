"""The service, and servers to compare it with, each in a process of its own."""

import http.client
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .workload import BATCH_SIZE, CANDIDATES, ENDLESS, SIZE

BATCH_ROWS = BATCH_SIZE * (1 + CANDIDATES)
BATCH_BYTES = BATCH_ROWS * 3 * SIZE * SIZE


def batch_path(step: int) -> str:
    query = f"batch_size={BATCH_SIZE}&candidates={CANDIDATES}&games={ENDLESS}"
    return f"/v1/datasets/bench/batches/{step}?{query}"


@contextmanager
def service(root: Path, *flags: str) -> Iterator[int]:
    """Its port."""
    command = ["-m", "refgame_service", f"bench={root}", f"--pixels=opencv:{SIZE}", *flags]
    with _listening([*command, "--port"]) as port:
        yield port


@contextmanager
def flight_server(items: int) -> Iterator[str]:
    """The URL of an Arrow Flight server with so many rows."""
    script = Path(__file__).parents[1] / "peers" / "flight.py"
    with _listening([str(script), str(items), str(BATCH_BYTES // BATCH_ROWS)]) as port:
        yield f"grpc://127.0.0.1:{port}"


class BatchRoute:
    """Fetches one batch after another into the same buffer."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.buffer, self.step = memoryview(bytearray(BATCH_BYTES + 2**16)), 0

    def __call__(self) -> None:
        self.step += 1
        self.connection.request("GET", batch_path(self.step))
        response = self.connection.getresponse()
        length = response.readinto(self.buffer)
        assert response.status == 200
        assert length > BATCH_BYTES
        assert response.isclosed()


@contextmanager
def _listening(arguments: list[str]) -> Iterator[int]:
    """Runs Python with these arguments and a free port, and gives that port once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, *arguments, str(port)], stdout=quiet, stderr=quiet
    ) as process:
        try:
            connection = None
            while connection is None:
                assert process.poll() is None, "the server did not start"
                time.sleep(0.1)
                with suppress(ConnectionRefusedError):
                    connection = socket.create_connection(("127.0.0.1", port))
            connection.close()
            yield port
        finally:
            process.terminate()
