"""The service, and servers to compare it with, each in a process of its own."""

import http.client
import os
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
_RAW_SERVER = f"""
import socket, sys
connection, _ = socket.create_server(("127.0.0.1", int(sys.argv[1]))).accept()
payload = bytes(range(256)) * ({BATCH_BYTES} // 256)
while connection.recv(1):
    connection.sendall(payload)
"""
_BARE_SERVER = f"""
import numpy, socket, sys, xxhash
rows = numpy.ones((20_000, 3 * {SIZE} * {SIZE}), numpy.uint8)
batch, chance = rows[: {BATCH_BYTES} // rows.shape[1]].copy(), numpy.random.default_rng(0)
connection, _ = socket.create_server(("127.0.0.1", int(sys.argv[1]))).accept()
while connection.recv(1):
    rows.take(chance.integers(len(rows), size=len(batch)), 0, batch, "clip")
    xxhash.xxh3_64(batch)
    connection.sendall(batch)
"""


def batch_path(step: int) -> str:
    query = f"batch_size={BATCH_SIZE}&candidates={CANDIDATES}&games={ENDLESS}"
    return f"/v1/datasets/bench/batches/{step}?{query}"


@contextmanager
def service(root: Path, *flags: str) -> Iterator[tuple[int, int]]:
    """Its port and process id."""
    arguments = [
        "-m",
        "refgame_service",
        f"bench={root}",
        f"--pixels=opencv:{SIZE}",
        *flags,
        "--port",
    ]
    with _listening(arguments) as (connection, process):
        port = connection.getpeername()[1]
        connection.close()
        yield port, process


@contextmanager
def bucket(folder: Path, delay: float) -> Iterator[dict[str, str]]:
    """Serves the folder as `s3://bucket`, and gives the `storage_options` that reach only it."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    script = Path(__file__).with_name("bucket_server.py")
    with _listening([str(script), str(folder), str(delay)]) as (connection, _), connection:
        endpoint = f"http://127.0.0.1:{connection.getpeername()[1]}"
        yield {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}


@contextmanager
def slow_link(port: int, bytes_per_second: int) -> Iterator[int]:
    """The port of a proxy to that one."""
    script = Path(__file__).with_name("slow_link.py")
    with _listening([str(script), str(port), str(bytes_per_second)]) as (connection, _), connection:
        yield connection.getpeername()[1]


@contextmanager
def raw_socket() -> Iterator[socket.socket]:
    """Answers each byte with a batch's worth."""
    with _listening(["-c", _RAW_SERVER]) as (connection, _), connection:
        yield connection


@contextmanager
def bare_server() -> Iterator[socket.socket]:
    """Likewise, but it first copies random rows together and hashes them, in one thread."""
    with _listening(["-c", _BARE_SERVER]) as (connection, _), connection:
        yield connection


@contextmanager
def flight_server(items: int) -> Iterator[str]:
    """The URL of an Arrow Flight server with so many rows."""
    script = Path(__file__).with_name("peers") / "flight.py"
    with _listening([str(script), str(items), str(BATCH_BYTES // BATCH_ROWS)]) as (connection, _):
        port = connection.getpeername()[1]
        connection.close()
        yield f"grpc://127.0.0.1:{port}"


class BatchRoute:
    """Fetches one batch after another into the same buffer."""

    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.buffer, self.step = memoryview(bytearray(BATCH_BYTES + 2**16)), 0

    def __call__(self) -> int:
        self.step += 1
        self.connection.request("GET", batch_path(self.step))
        response = self.connection.getresponse()
        self.length = response.readinto(self.buffer)
        assert response.status != 200 or (self.length > BATCH_BYTES and response.isclosed())
        return response.status


@contextmanager
def _listening(arguments: list[str]) -> Iterator[tuple[socket.socket, int]]:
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
            yield connection, process.pid
        finally:
            process.terminate()
