"""A batch is its holder's, and the process is the user's."""

import gc
import signal
import sys
import threading
import tracemalloc
from pathlib import Path

import pytest
import torch

import refgame as rg
from refgame._runtime.buffers import fresh_pages
from support.helpers import (
    assert_opencv_pixels,
    assert_same_batches,
    finish,
    run_python,
    start_python,
)

LEASED = rg.Pixels.opencv(64)


def make(catalog, **options):
    return rg.GameLoader(catalog, rg.Game(3), 8, **{"pixels": LEASED, "games": 400, **options})


def test_fifty_kept_batches_stay_intact(catalog, paired_root, device):
    loader = make(catalog, device=device)
    kept = list(loader)
    for _ in loader:
        pass
    assert len(kept) == 50
    for batch in kept:
        assert_opencv_pixels(batch, paired_root, catalog)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "view",
    [
        lambda images: images[2:, 0],
        lambda images: images.view(torch.uint8).numpy()[1:],
        lambda images: torch.from_dlpack(images.__dlpack__()),
        lambda images: images.untyped_storage(),
        lambda images: images.detach().data,
    ],
)
def test_any_view_keeps_its_pixels(catalog, view, dtype):
    def read(held):
        is_storage = isinstance(held, torch.UntypedStorage)
        return torch.empty(0, dtype=torch.uint8).set_(held) if is_storage else torch.as_tensor(held)

    batches = iter(make(catalog, pixels=rg.Pixels(64, dtype=dtype), device="cpu"))
    held = view(next(batches).candidates)
    expected = read(held).clone()
    for _ in batches:
        pass
    assert torch.equal(read(held), expected)


def test_autograd_keeps_the_pixels_that_it_saved(catalog):
    loader, weight = make(catalog, device="cpu"), torch.ones(64, 64, requires_grad=True)
    loss = (weight * loader.batch(0).sender).sum()
    for _ in loader:
        pass
    loss.backward()
    assert torch.equal(weight.grad, loader.batch(0, epoch=0).sender.sum((0, 1)))


def test_a_dropped_batchs_memory_is_reused(paired_root):
    list(loader := make(rg.Catalog.open(paired_root, threads=1), device="cpu"))
    batches = iter(loader)
    next(batches)
    tracemalloc.start()
    for _ in range(3):
        next(batches)
    for _ in range(20):
        tracemalloc.reset_peak()
        before, _ = tracemalloc.get_traced_memory()
        size = next(batches).candidates.nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - before < size / 2


def test_writing_to_a_batch_harms_nothing_else(catalog, device):
    loader = make(catalog, device=device)
    for step, batch in enumerate(loader):
        assert_same_batches([batch], [loader.batch(step, epoch=0)])
        for tensor in (*batch[:3], *batch.info.values()):
            assert tensor.untyped_storage().nbytes() == tensor.nbytes
            tensor.zero_()


@pytest.mark.parametrize("memory", [None, 0])
def test_a_thousand_abandoned_passes_leak_nothing(paired_root, memory):
    loader = make(rg.Catalog.open(paired_root, memory=memory), games=24, device="cpu")
    list(loader)  # Some threads start only once all rows are at hand.
    loader.set_epoch(0)
    for _ in range(20):
        next(iter(loader))
    threads = set(threading.enumerate())
    gc.disable()  # Nothing may depend on the cycle collector.
    tracemalloc.start()
    try:
        for _ in range(1000):
            next(iter(loader))
        grown, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert set(threading.enumerate()) <= threads
    assert grown < 6_000_000  # The idle buffers, and no more. One batch is 1.5 MB.


DROPPED_CATALOGS = """
    import sys, threading
    import numpy as np, torch
    import refgame as rg
    from benchmarks.timing.processes import private_bytes

    def play(size):
        catalog = rg.Catalog.open(sys.argv[1], cache_dir=None, threads=1)
        pixels = rg.Pixels(size, dtype=torch.uint8)
        batches = list(rg.GameLoader(catalog, rg.Game(3), 10, pixels=pixels, device="cpu"))
        survivors.extend(bytes(50_000) for _ in range(20))  # As a trainer's own allocations.

    survivors = []
    play(16)
    np.empty(30_000_000, np.uint8)  # From now on, glibc serves up to this size from its heaps.
    before = private_bytes()
    play(384)
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    print(private_bytes() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_dropped_catalogs_memory_goes_back_to_the_system(paired_root, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    assert int(run_python(DROPPED_CATALOGS, paired_root)) < 15e6  # It had 80 MB in use.


def test_tracemalloc_sees_large_buffers():
    tracemalloc.start()
    try:
        fresh_pages(10_000_000)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 100_000 < 10_000_000 <= peak


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_threads_end_with_their_loader(paired_root, ending):
    before = set(threading.enumerate())
    loader = make(rg.Catalog.open(paired_root, threads=3), pixels=rg.Pixels(128))
    next(iter(loader))
    started = set(threading.enumerate()) - before
    if ending == "close":
        loader.close()
    else:
        del loader
    assert started
    for thread in started:
        thread.join(60)
        assert not thread.is_alive()


ENDLESS = """
    import sys
    import refgame as rg

    catalog = rg.Catalog.open(sys.argv[1], memory=0)
    batches = iter(rg.GameLoader(catalog, rg.Game(), 64, games=10**9, decoder=sys.argv[2]))
    next(batches)
    print("running", flush=True)
"""


@pytest.mark.parametrize("decoder", ["opencv", pytest.param("dali", marks=pytest.mark.dali)])
def test_a_process_with_a_live_iterator_exits_cleanly(paired_root, decoder):
    process = start_python(ENDLESS, paired_root, decoder)
    assert finish(process) == ("running\n", "")
    assert process.returncode == 0


def test_ctrl_c_stops_a_pass(paired_root):
    # A shell's background job inherits an ignored SIGINT.
    listen = "\n    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = start_python(listen + ENDLESS + "    for _ in batches: pass", paired_root, "opencv")
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert finish(process)[1].endswith("KeyboardInterrupt\n")
    assert process.returncode == -signal.SIGINT


def test_no_global_state_changes(paired_root):
    code = """
        import os, pickle, random, sys
        import cv2, numpy as np, torch
        from PIL import Image, ImageFile

        def state():
            return (
                random.getstate(), pickle.dumps(np.random.get_state()), np.geterr(),
                torch.get_rng_state().tolist(), torch.get_num_threads(),
                torch.get_num_interop_threads(), cv2.getNumThreads(), sys.getswitchinterval(),
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, dict(os.environ),
            )

        before = state()
        import refgame as rg
        from refgame._images.choose import has_dali

        for decoder in ["opencv", "pillow"] + ["dali"] * has_dali():
            list(rg.GameLoader(rg.Catalog.open(sys.argv[1]), rg.Game(), 16, decoder=decoder))
        assert state() == before
    """
    run_python(code, paired_root)


def warm_with_helpers(root):
    catalog = rg.Catalog.open(root, threads=4, cache_dir=None)
    loader = make(catalog, pixels=rg.Pixels.opencv(128), device="cpu")
    list(loader)
    return loader


def test_batches_begun_for_an_abandoned_pass_harm_no_other(paired_root):
    loader = warm_with_helpers(paired_root)
    kept = [(next(iter(loader)), batch)[1] for batch in loader]
    for batch in kept:
        assert_opencv_pixels(batch, paired_root, loader.catalog)


def test_a_batch_taken_after_inference_mode_can_be_trained_on(paired_root):
    batches = iter(warm_with_helpers(paired_root))
    with torch.inference_mode():
        next(batches)
    batch = next(batches)
    assert not any(map(torch.is_inference, [*batch[:3], *batch.info.values()]))
