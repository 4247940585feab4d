"""Several workers: the GPUs that they take, and what becomes of one that dies."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest

from support.serving import eventually, service

pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")

# Each worker sees two GPUs, and says which one it chose. It then goes on with the CPU.
SITE = """
import os, sys

if "--multiprocessing-fork" in sys.orig_argv:
    from unittest import mock
    import torch
    from refgame import _serving
    from refgame_service.dataset import Dataset

    def among_two_gpus(asked, find_device=_serving.find_device):
        with mock.patch.multiple(
            torch.accelerator,
            current_accelerator=lambda **_: torch.device("cuda"),
            current_device_index=lambda: 0,
            device_count=lambda: 2,
        ):
            print(f"worker {os.getpid()} takes {find_device(asked)};", flush=True)
        return torch.device("cpu")

    def announced(*arguments, batch=Dataset.batch):
        print(f"worker {os.getpid()} builds", flush=True)
        return batch(*arguments)

    _serving.find_device, Dataset.batch = among_two_gpus, announced
"""


@pytest.fixture(scope="module")
def pair(paired_root, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(SITE)
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    flags = ["--workers=2", "--device=auto", "--stall-timeout=600"]
    with service(f"toy={paired_root}", *flags, PYTHONPATH=path) as running:
        yield running.wait()


def workers_by_gpu(server):
    """Waits until two workers are alive and have chosen."""

    def living():
        chosen = re.findall(r"worker (\d+) takes (\S+);", server.log)
        return [(gpu, int(pid)) for pid, gpu in chosen if Path("/proc", pid).exists()]

    eventually(lambda: len(living()) == 2, 120)
    return dict(living())


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{pid}").exists(), 120)


def in_flight(server):
    return float(re.search(rb"\nrefgame_bytes_in_flight (.*)", server.request("/metrics")[2])[1])


def test_each_worker_takes_its_own_gpu_and_so_does_a_replacement(pair):
    workers = workers_by_gpu(pair)
    assert workers.keys() == {"cuda:0", "cuda:1"}
    kill(workers["cuda:1"])
    assert workers_by_gpu(pair).keys() == {"cuda:0", "cuda:1"}


def test_a_dead_workers_bytes_are_no_longer_in_flight(pair):
    path = "/v1/datasets/toy/batches/0?games=256&batch_size=256"
    with socket.create_connection(("127.0.0.1", pair.port)) as stalled:
        stalled.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert in_flight(pair) > 0
        kill(int(re.search(r"worker (\d+) builds", pair.log)[1]))
        assert in_flight(pair) == 0
