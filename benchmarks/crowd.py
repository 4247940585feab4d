"""32 clients for a minute, a quarter of which ask and then never read."""

import http.client
import socket
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from .measure import Figure
from .peers import installed
from .processes import private_bytes
from .servers import BatchRoute, batch_path, service
from .workload import Setting

_READERS, _STALLERS, _SECONDS = 24, 8, 60


def run(setting: Setting) -> Iterator[Figure]:
    if not installed("fastapi"):
        print("  the extra `service` is not installed")
        return
    # Low enough that this crowd passes it.
    with service(setting.root, "--max-in-flight=300MB") as (port, process):
        end, idle = time.monotonic() + _SECONDS, private_bytes(process)
        with ThreadPoolExecutor(_READERS + _STALLERS) as pool:
            stallers = [pool.submit(_stall, port, end) for _ in range(_STALLERS)]
            readers = [pool.submit(_read, port, end) for _ in range(_READERS)]
            waits, memory = [], []
            while time.monotonic() < end:
                waits.append(1e3 * _seconds_for_health(port))
                memory.append((private_bytes(process) - idle) / 1e6)
                time.sleep(0.1)
        statuses = sum((reader.result() for reader in readers), Counter[int]())
        assert statuses.keys() <= {200, 503}, statuses
        yield Figure("stalled requests", [sum(staller.result() for staller in stallers)], "")
    for status, count in sorted(statuses.items()):
        yield Figure(f"replies with status {status}", [count], "")
    yield Figure("/healthz", waits, "ms")
    half = len(memory) // 2
    yield Figure("memory above idle, first half", memory[:half], "MB")
    yield Figure("memory above idle, second half", memory[half:], "MB")


def _read(port: int, end: float) -> Counter[int]:
    route, statuses = BatchRoute(port), Counter[int]()
    while time.monotonic() < end:
        statuses[status := route()] += 1
        time.sleep(1 if status == 503 else 0)
    route.connection.close()
    return statuses


def _stall(port: int, end: float) -> int:
    """Opens a new connection now and then, and leaves all of them open."""
    connections = []
    while time.monotonic() < end:
        connections.append(socket.create_connection(("127.0.0.1", port)))
        connections[-1].sendall(f"GET {batch_path(0)} HTTP/1.1\r\nHost: bench\r\n\r\n".encode())
        time.sleep(6)
    for connection in connections:
        connection.close()
    return len(connections)


def _seconds_for_health(port: int) -> float:
    began, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/healthz")
    assert connection.getresponse().status == 200
    connection.close()
    return time.perf_counter() - began
