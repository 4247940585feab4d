"""What only a GPU can show. Tests elsewhere that take `device` run on one too."""

import warnings
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import refgame as rg
from refgame._images.opencv import OpenCVDecoder
from refgame._kernels import choose
from refgame._kernels.devices.choose import device_at
from refgame._sources import source
from support.helpers import assert_same_batches

pytestmark = pytest.mark.gpu


def make(catalog, device, **options):
    options = {"pixels": rg.Pixels.opencv(64), "games": 8000, **options}
    return rg.GameLoader(catalog, rg.Game(3), 16, device=device, **options)


@pytest.mark.triton
def test_triton_passes_its_self_check(catalog):
    assert make(catalog, "auto").stats.kernel == "triton"


@pytest.mark.dali
def test_auto_takes_dali_except_for_opencvs_own_pixels(catalog):
    assert make(catalog, "cuda", pixels=rg.Pixels()).stats.decoder == "dali"
    assert make(catalog, "cuda").stats.decoder == "opencv"


def test_plain_torch_serves_without_triton(catalog, monkeypatch):
    monkeypatch.setattr(choose, "has_triton", lambda: False)
    loader = make(catalog, "cuda", games=100)
    assert loader.stats.kernel == "torch"
    assert_same_batches(loader, make(catalog, "cpu", games=100))


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_warm_batches_never_synchronise(catalog):
    loader = make(catalog, "cuda")
    for _ in loader:
        pass
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert sum(1 for _ in loader) == len(loader)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("memory", [None, "100kB"])
def test_batches_are_right_on_busy_and_changing_streams(catalog, paired_root, memory):
    batches = iter(make(rg.Catalog.open(paired_root, memory=memory), "cuda", games=800))
    streams, copies = [torch.cuda.Stream() for _ in range(3)], []
    for step in range(50):
        with torch.cuda.stream(streams[step // 4 % 3]):
            torch.cuda._sleep(5_000_000)
            copies.append(next(batches))
    torch.cuda.synchronize()
    assert_same_batches(copies, make(catalog, "cpu", games=800))


def test_the_last_gpu_works_while_the_first_is_current(catalog):
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    assert_same_batches(make(catalog, last, games=100), make(catalog, "cpu", games=100))
    assert torch.cuda.current_device() == 0


def gpu_work(action):
    """What the GPU itself reports of an action: its launches, uploads and downloads."""
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiled:
        action()
        torch.cuda.synchronize()
    names = [e.name for e in profiled.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    kinds = {"Memcpy HtoD": "uploads", "Memcpy DtoH": "downloads"}
    return Counter(kinds.get(name[:11], "launches") for name in names if "Sync" not in name)


@pytest.mark.triton
@pytest.mark.filterwarnings("ignore:.*Profiler")
@pytest.mark.parametrize(("memory", "uploads"), [(None, 0), (30 * 3 * 64 * 64, 2)])
def test_a_batch_takes_two_launches_and_a_copy_for_each_players_host_rows(
    paired_root, memory, uploads
):
    loader = make(rg.Catalog.open(paired_root, memory=memory, cache_dir=None), "cuda", games=800)
    list(loader)
    batches = iter(loader)
    with loader.paused():  # A batch's own work is then all done when it is taken.
        # The target, five entries of `info`, and each player's addresses.
        assert gpu_work(lambda: next(batches)) == Counter(launches=2, uploads=8)
        work = gpu_work(lambda: [next(batches) for _ in range(10)])
    assert work == Counter(launches=20, uploads=10 * uploads)


@pytest.mark.filterwarnings("ignore:.*Profiler")
def test_a_chunk_takes_one_copy_and_host_tiers_take_none(paired_root):
    catalog = rg.Catalog.open(paired_root, memory=20 * 3 * 64 * 64)
    store = make(catalog, "cuda")._planner.gatherers[0].store
    assert gpu_work(lambda: store.fill(np.arange(60))) == Counter(uploads=1)


@pytest.mark.parametrize("decoder", ["opencv", pytest.param("dali", marks=pytest.mark.dali)])
def test_a_graph_is_captured_while_rows_are_on_their_way(paired_root, decoder):
    def fresh():
        catalog = rg.Catalog.open(paired_root, cache_dir=None)
        return make(catalog, "cuda", pixels=rg.Pixels(64), decoder=decoder, games=160)

    loader, graph = fresh(), torch.cuda.CUDAGraph()
    batches = iter(loader)
    first = next(batches)
    with loader.paused(), torch.cuda.graph(graph):
        doubled = first.sender * 2
    graph.replay()
    assert torch.equal(doubled, first.sender * 2)
    assert_same_batches([first, *batches], fresh())


@pytest.mark.parametrize("is_decoded_there", [False, True], ids=["staged", "landed"])
def test_memory_stays_bounded_behind_a_slow_trainer(paired_root, monkeypatch, is_decoded_there):
    if is_decoded_there:
        monkeypatch.setattr(source, "make_decoder", lambda _, wanted, *__: SlowDecoder(wanted))
    batches = iter(
        make(rg.Catalog.open(paired_root, memory=0, cache_dir=None), "cuda", games=16000)
    )
    reserved = []
    for _ in batches:
        torch.cuda._sleep(10_000_000)
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] - reserved[50] <= 4 << 20


class SlowDecoder(OpenCVDecoder):
    """Gives its rows on the GPU, as DALI does, but only after a delay on the stream."""

    def decode(self, images, out, land=None):
        if land is None:
            return super().decode(images, out)
        rows = np.empty_like(out)
        refused = super().decode(images, rows)
        land(list(images), partial(self._write, torch.from_numpy(rows).flatten().pin_memory()))
        return refused

    def _write(self, rows, address, stream):
        assert stream == torch.cuda.current_stream().cuda_stream
        there = {"shape": rows.shape, "typestr": "|u1", "data": (address, False), "version": 2}
        target = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=there), device="cuda")
        torch.cuda._sleep(2_000_000)
        target.copy_(rows, non_blocking=True)


@pytest.mark.filterwarnings("ignore:rows do not fit")
@pytest.mark.parametrize("gpu_memory", [None, "200kB", 0])
@pytest.mark.parametrize("memory", [None, 0])
def test_rows_that_land_late_are_right_in_every_tier(
    catalog, paired_root, cache_dir, monkeypatch, memory, gpu_memory
):
    expected = list(make(catalog, "cpu", games=400))
    monkeypatch.setattr(source, "make_decoder", lambda _, wanted, *__: SlowDecoder(wanted))
    options = {"memory": memory, "gpu_memory": gpu_memory, "cache_dir": cache_dir}
    with make(rg.Catalog.open(paired_root, **options), "cuda", games=400) as loader:
        assert_same_batches(loader, expected)
    cached = make(rg.Catalog.open(paired_root, **options), "cpu", games=400)
    assert_same_batches(cached, expected)


def test_deterministic_algorithms_add_no_launch(catalog):
    batches = iter(make(catalog, "cuda"))
    expected = make(catalog, "cpu").batch(1)
    next(batches)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same_batches([next(batches)], [expected])
        loader = make(catalog, "cuda")
        batches = iter(loader)
        next(batches)
        with warnings.catch_warnings(action="ignore"):
            assert gpu_work(lambda: next(batches)) == Counter(launches=2)
    finally:
        torch.use_deterministic_algorithms(False)


def test_no_capture_is_given_the_stream_of_rows():
    ours = device_at(torch.device("cuda", 0))._row_stream.cuda_stream
    assert ours not in {torch.cuda.Stream().cuda_stream for _ in range(64)}
