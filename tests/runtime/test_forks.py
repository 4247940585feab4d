"""A forked child plays on, whatever its parent's threads were doing, and the parent is not held."""

import os
import signal
import sys
import threading
import time
import traceback
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import refgame as rg
from refgame._images.chain import DecoderChain
from refgame._kernels import choose
from refgame._kernels.reference import TorchKernel
from refgame._remote.replica import Replica
from refgame._rows import gatherer
from refgame._rows.disk_cache import index, row_file as rows
from refgame._rows.tiers.memory import Budget
from refgame._runtime import forks
from refgame._sources.files import ImageFiles
from support.helpers import assert_same_batches

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks are only safe on Linux"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def in_child(work):
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


@pytest.fixture
def torch_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(1 << 20).sum()
    yield
    torch.set_num_threads(before)


def from_arrays(shape, dtype):
    data = np.random.default_rng(0).integers(0, 256, (16, *shape)).astype(dtype)
    return rg.Catalog.from_arrays(data, np.arange(16) % 4, memory=0)


@pytest.mark.parametrize("pause", [True, False], ids=["", "old OpenMP"])
@pytest.mark.parametrize("scene", ["vectors", "array images", "files", "augmented", "plain"])
def test_a_child_plays_after_torch_used_its_threads(
    scene, pause, paired_root, torch_threads, monkeypatch
):
    if not pause:
        monkeypatch.setattr(forks, "_end_torch_threads", None)
    if scene == "plain":
        monkeypatch.setattr(choose, "make_fast_kernel", lambda o, d, *_: TorchKernel(o, d))

    def play():
        if scene == "vectors":
            catalog, pixels = from_arrays([1 << 14], "f4"), rg.Pixels()
        elif scene == "array images":
            catalog, pixels = from_arrays([300, 300, 3], "u1"), rg.Pixels(128)
        else:
            catalog = rg.Catalog.open(paired_root, cache_dir=None)
            pixels = rg.Pixels(128, augment=rg.Augment(flip=0.5) if scene == "augmented" else None)
        return list(rg.GameLoader(catalog, rg.Game(), 8, pixels=pixels, games=16, device="cpu"))

    def check():
        assert_same_batches(play(), expected)
        assert torch.get_num_threads() == (2 if forks._end_torch_threads else 1)

    expected = play()
    in_child(check)


@contextmanager
def stuck_in(monkeypatch, owner, name):
    """Other threads of this process stay in that function until the block ends."""
    real, parent = getattr(owner, name), os.getpid()
    entered, leave = threading.Event(), threading.Event()

    def stuck(*arguments, **options):
        if os.getpid() == parent and threading.current_thread() is not threading.main_thread():
            entered.set()
            leave.wait()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, stuck)
    try:
        yield entered
    finally:
        leave.set()


PLACES = {
    "an outage": (Replica, "exchange"),
    "a slow read": (ImageFiles, "read"),
    "a cache write": (rows, "_write_at"),
    "reading the index": (index.Index, "_forget"),
    "keeping rows": (Budget, "take"),
    "setting up": (gatherer, "make_kernel"),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_fork_while_other_threads_hold_locks(place, paired_root, request, monkeypatch):
    def make(catalog):
        return rg.GameLoader(catalog, rg.Game(), 8, pixels=rg.Pixels(32), device="cpu")

    expected = list(make(rg.Catalog.open(paired_root, cache_dir=None)))
    if place == "an outage":
        loader = make(rg.Catalog.connect(request.getfixturevalue("server").url, "toy", threads=2))
    else:
        loader = make(rg.Catalog.open(paired_root, threads=2))
    if place == "reading the index":
        loader.stats  # noqa: B018
    # A wait for this would outlast the test.
    monkeypatch.setattr(forks, "_SECONDS_FOR_LIBRARIES", 3600)
    taken = []
    user = threading.Thread(target=lambda: taken.append(loader.batch(0)), daemon=True)
    with stuck_in(monkeypatch, *PLACES[place]) as entered:
        user.start()
        assert entered.wait(30)
        in_child(lambda: assert_same_batches(loader, expected))
    user.join()
    assert_same_batches([*taken, *loader], [expected[0], *expected])


def test_a_fork_waits_for_a_thread_that_decodes(catalog, monkeypatch):
    loader, inside = rg.GameLoader(catalog, rg.Game(), 1, device="cpu"), set()
    decode, entered = DecoderChain.decode, threading.Event()

    def slow(*arguments):
        inside.add(threading.get_ident())
        entered.set()
        time.sleep(0.5)
        inside.remove(threading.get_ident())
        return decode(*arguments)

    def check():
        assert not inside

    monkeypatch.setattr(DecoderChain, "decode", slow)
    (user := threading.Thread(target=loader.batch, args=[0])).start()
    assert entered.wait(30)
    in_child(check)
    user.join()


def test_an_error_in_a_pause_does_not_end_it(catalog, monkeypatch):
    loader = rg.GameLoader(catalog, rg.Game(), 1, device="cpu")
    monkeypatch.setattr(DecoderChain, "decode", lambda *_: 1 / 0)
    with loader.paused():
        with pytest.raises(ZeroDivisionError):
            next(iter(loader))
        (helper := threading.Thread(target=forks.TASKS.entry)).start()
        helper.join(0.1)
        assert helper.is_alive()
    helper.join()
