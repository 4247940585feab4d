"""Work that nobody waits for, threads that are stuck, and processes that must end."""

import socket
import threading
from contextlib import ExitStack

import pytest

import refgame as rg
from refgame._runtime.threads import unless_abandoned
from support.helpers import write_images
from support.serving import eventually, service

# Each chunk of images takes a while, and the files `hang-*` stand for a mount that has hung.
SLOW_DISK = """
import os, time
from refgame._rows.producers.decoding import DecodingProducer
from refgame_service.dataset import Dataset

def delay(owner, name, seconds=0):
    method = getattr(owner, name)
    def delayed(*arguments):
        os.write(1, f"entered {name}\\n".encode())  # In one piece, as threads enter together.
        time.sleep(seconds)
        while os.path.exists(f"{os.environ['HANGS']}/hang-{name}"):
            time.sleep(0.02)
        return method(*arguments)
    setattr(owner, name, delayed)

DecodingProducer._adapt_chunks = lambda *_: None  # So that a batch of tiny files takes many.
delay(DecodingProducer, "fill", 0.1)
for name in ("__init__", "batch", "require_folder"):
    delay(Dataset, name)
"""
BATCH = "/v1/datasets/toy/batches/0?batch_size=1"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("many")
    write_images(root, [f"{label}/{n}.png" for label in "abcd" for n in range(100)], size=(8, 8))
    return root


def slow_service(root, hangs, stop_timeout=1):
    flags = ["--threads=1", "--memory=0", "--cache-dir=none", "--pixels=8"]
    flags += ["--stall-timeout=1", f"--stop-timeout={stop_timeout}"]
    return service(f"toy={root}", *flags, prelude=SLOW_DISK, HANGS=str(hangs))


@pytest.fixture(scope="module")
def slow(root, tmp_path_factory):
    with slow_service(root, hangs := tmp_path_factory.mktemp("hangs")) as running:
        running.hangs = hangs
        yield running.wait()


def ask(server, path, times=1):
    client = socket.create_connection(("127.0.0.1", server.port))
    client.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode() * times)
    return client


def replies_in_flight(server):
    (line,) = (n for n in server.request("/metrics")[2].split(b"\n") if n.startswith(b"refgame_by"))
    return float(line.split()[1]) / 2**19


@pytest.mark.parametrize("pipelined", [1, 2])
def test_running_work_stops_when_its_client_goes(slow, pipelined):
    def fills():
        return slow.log.count("entered fill")

    before = fills()
    with ask(slow, "/v1/datasets/toy/batches/0?batch_size=400", pipelined):
        eventually(lambda: fills() > before)
    eventually(lambda: not replies_in_flight(slow))
    abandoned = fills() - before
    assert slow.request("/v1/datasets/toy/batches/0?batch_size=200")[0] == 200
    assert abandoned < (fills() - before - abandoned) / 2
    assert "Traceback" not in slow.log


def test_stuck_threads_show_in_readyz_and_queued_work_is_withdrawn(slow):
    before = slow.log.count("entered batch")
    (slow.hangs / "hang-batch").touch()
    with ExitStack() as clients:
        for _ in range(6):
            clients.enter_context(ask(slow, BATCH))
        eventually(lambda: slow.request("/readyz")[0] == 503)
        assert b"every thread has been on one request" in slow.request("/readyz")[2]
        assert (slow.request(BATCH)[0], slow.request("/healthz")[0]) == (503, 200)
    eventually(lambda: replies_in_flight(slow) == 2)
    assert slow.request("/readyz")[0] == 503
    (slow.hangs / "hang-batch").unlink()
    eventually(lambda: not replies_in_flight(slow))
    assert (slow.request("/readyz")[0], slow.log.count("entered batch") - before) == (200, 2)


def test_drawing_games_stops_between_rounds():
    catalog = rg.Catalog.from_arrays([[0.0]] * 40, [0, 1] * 20)
    loader = rg.GameLoader(catalog, rg.Game(10, distractors="other_class", draw="class"), 32)
    has_gone = threading.Event()
    assert unless_abandoned(lambda: loader.batch(0), has_gone) is not None
    assert unless_abandoned(lambda: has_gone.set() or loader.batch(0), has_gone) is None


def test_a_hung_mount_shows_in_readyz(slow):
    (slow.hangs / "hang-require_folder").touch()
    status, _, body = slow.request("/readyz")
    (slow.hangs / "hang-require_folder").unlink()
    assert (status, b"does not answer" in body) == (503, True)
    assert slow.request("/readyz")[0] == 200


def test_sigterm_ends_a_process_with_a_stuck_thread(root, tmp_path):
    (tmp_path / "hang-batch").touch()
    with slow_service(root, tmp_path) as running, ask(running.wait(), BATCH):
        eventually(lambda: "entered batch" in running.log)
        running.process.terminate()
        assert running.process.wait(20) == 1
        assert "in delayed" in running.log


def test_sigterm_ends_a_long_start(root, tmp_path):
    (tmp_path / "hang-__init__").touch()
    # The start never ends, and nothing is ended by force for a day. So only the signal can do it.
    with slow_service(root, tmp_path, stop_timeout=86_400) as running:
        eventually(lambda: "entered __init__" in running.log, 120)
        running.process.terminate()
        eventually(lambda: running.process.poll() is not None, 120)
        assert running.process.returncode == 0


def test_workers_end_with_their_parent(root):
    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", running.port))

    with service(f"toy={root}", "--workers=2") as running:
        running.wait().kill()
        eventually(lambda: not is_listening(), 60)
