"""Clients that are silent, slow or many."""

import http.client
import resource
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from support.serving import nginx, service, tls_variables

FEW_DESCRIPTORS = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))"
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
POST = b"POST /v1/datasets/toy/images HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
HALF_BODY = POST + b"Content-Length: 900\r\n\r\n{"
LARGE = "/v1/datasets/toy/batches/0?games=40&batch_size=40"


@pytest.fixture(scope="module")
def impatient(paired_root):
    with service(f"toy={paired_root}", "--stall-timeout=1") as running:
        yield running.wait()
        assert "Traceback" not in running.log


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=20)


def statuses_until_closed(server, first, then=b""):
    """Sends `first`, and `then` five times a second."""
    received = b""
    with connect(server) as client, suppress(ConnectionError):
        with suppress(ConnectionError):
            client.sendall(first)
        client.settimeout(0.2)
        for _ in range(100):
            try:
                if not (piece := client.recv(1 << 16)):
                    break
                received += piece
            except TimeoutError:
                client.sendall(then)
        else:
            return "still open"
    return [int(reply[:3]) for reply in received.split(b"HTTP/1.1 ")[1:]]


def test_a_request_that_does_not_arrive_is_closed(impatient):
    chunked = POST + b"Transfer-Encoding: chunked\r\n\r\n"
    cases = {
        "silent": (b"", b"", []),
        "blank lines": (b"", b"\r\n", []),
        "half a header": (HEALTH[:20], b"", [408]),
        "a trickling header": (HEALTH[:-2], b"a: b\r\n", [408]),
        "half a second header": (HEALTH + HEALTH[:20], b"", [200, 408]),
        "half a body": (HALF_BODY, b"", [408]),
        "a trickling body": (HALF_BODY, b" ", [408]),
        "trickling chunks": (chunked, b"1\r\n \r\n", [408]),
        "a refused body": (POST + b"Content-Length: 9999999999\r\n\r\n", bytes(600_000), [413]),
    }
    with ThreadPoolExecutor(len(cases)) as pool:
        got = pool.map(lambda case: statuses_until_closed(impatient, *case[:2]), cases.values())
    assert dict(zip(cases, got, strict=True)) == {name: case[2] for name, case in cases.items()}


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        HEALTH[:-2] + b"Long: ",
        POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\nTrailer: ",
    ],
    ids=["url", "header", "trailer"],
)
def test_an_endless_head_is_not_buffered(server, start):
    with connect(server) as client, pytest.raises(ConnectionError):
        client.sendall(start + b"a" * 48_000_000)


def test_the_limit_on_a_head_is_stated(server):
    assert server.request("/healthz", Long="a" * 65_000)[0] == 200
    status, _, body = server.request("/healthz", Long="a" * 65_536)
    assert (status, b"at most 65,536 bytes" in body) == (431, True)


def test_pipelining_is_bounded(impatient):
    last = HEALTH[:-2] + b"Connection: close\r\n\r\n"
    assert statuses_until_closed(impatient, HEALTH * 31 + last) == [200] * 32
    assert len(statuses_until_closed(impatient, HEALTH * 5000 + last)) < 5000


def test_steady_senders_and_idle_connections_are_kept(impatient):
    def slowly():
        for piece in [b" " * 20_000] * 10 + [b'{"items": [0]}']:
            time.sleep(0.2)
            yield piece

    with connect(impatient) as idle:
        idle.sendall(HEALTH)
        assert impatient.request("/v1/datasets/toy/images", slowly())[0] == 200
        assert idle.recv(1000).startswith(b"HTTP/1.1 200")
        idle.sendall(HEALTH)
        assert idle.recv(1000).startswith(b"HTTP/1.1 200")


def read_steadily(connection, seconds, rate):
    """The bytes of a large reply that never came, if its start is read at this rate."""
    with closing(connection):
        connection.request("GET", LARGE)
        response = connection.getresponse()
        for _ in range(10 * seconds):
            response.read(rate // 10)
            time.sleep(0.1)
        with suppress(ConnectionError):
            while response.read(1 << 20):
                pass
        return response.length


def test_a_steady_reader_is_kept_and_a_stalled_one_is_dropped(impatient):
    """600 kB/s takes longer than the timeout to make room in the kernel's buffer."""
    with ThreadPoolExecutor() as pool:
        steady, stalled = pool.map(
            lambda rate: read_steadily(
                http.client.HTTPConnection("127.0.0.1", impatient.port), 4, rate
            ),
            [600_000, 0],
        )
    assert (steady, stalled > 0) == (0, True)


def test_a_steady_reader_is_kept_behind_nginx(impatient, tmp_path):
    with nginx(tmp_path, impatient) as proxy:
        assert read_steadily(http.client.HTTPConnection("127.0.0.1", proxy.port), 3, 900_000) == 0


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_flood_leaves_health_checks_and_replies_alone(paired_root, tmp_path, has_tls):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    tls = tls_variables(tmp_path) if has_tls else {}
    starts = [b"", b"\x16\x03\x01"] if has_tls else [b"", HEALTH[:20], HALF_BODY]

    def get(path):
        connection = http.client.HTTPConnection("127.0.0.1", running.port, timeout=20)
        if has_tls:
            context = ssl.create_default_context(cafile=tls["REFGAME_SERVE_TLS_CERT"])
            connection.sock = context.wrap_socket(connect(running), server_hostname="127.0.0.1")
        stack.enter_context(closing(connection)).request("GET", path)
        return connection.getresponse()

    flags = [f"toy={paired_root}", "--stall-timeout=100"]
    with service(*flags, prelude=FEW_DESCRIPTORS, **tls) as running, ExitStack() as stack:
        running.wait()
        under_way = get(LARGE)
        for number in range(1100):
            stack.enter_context(connect(running)).sendall(starts[number % len(starts)])
        assert [get(path).status for path in ("/healthz", "/readyz")] == [200, 200]
        assert get("/v1/datasets/toy/preview.png").status == 200
        assert len(under_way.read()) == int(under_way.headers["Content-Length"])
        assert "Traceback" not in running.log
