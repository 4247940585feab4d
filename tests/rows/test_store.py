"""The way from records to a tensor, whichever tier holds the rows."""

import errno
import fcntl
import gc
import mmap
import os
import shutil
import sys
import time
import tracemalloc

import numpy as np
import pytest
import torch

import refgame as rg
from refgame._kernels.devices.device import HOST
from refgame._kernels.located import RowType
from refgame._rows.disk_cache.folder import CacheFolder
from refgame._rows.gatherer import Gatherer
from refgame._rows.producers.producer import Filled, Producer
from refgame._rows.store import Store
from refgame._rows.tiers import disk
from refgame._rows.tiers.disk import DiskTier
from refgame._rows.tiers.memory import Budget, MemoryTier
from refgame._runtime.stamps import Version, Versions, wait_a_tick
from refgame._runtime.workers import Workers, paused
from support.helpers import assert_opencv_pixels, opencv_image, write_paired

PIXELS = rg.Pixels.opencv(32)
needs_leases = pytest.mark.skipif(sys.platform != "linux", reason="needs file leases")


class Tokens(Producer):
    """Rows that are neither pixels nor vectors."""

    name, chunk_size, row_type = "tokens", 7, RowType((3, 5), torch.bfloat16)
    values = torch.randn(60, 3, 5, generator=torch.Generator().manual_seed(0)).bfloat16()

    def fill(self, records, out):
        out[:] = self.values.view(torch.uint8).flatten(1).numpy()[records]
        return Filled(records, counts={"made": len(records)})


def numbered(records):
    return Versions.of([Version(str(record)) for record in records])


@pytest.mark.parametrize(
    ("rooms", "is_cached", "made"),
    [((0,), False, 180), ((10, 45), False, 70), ((10,), True, 60), ((), True, 60)],
)
def test_any_row_passes_through_any_list_of_tiers(rooms, is_cached, made):
    size = Tokens.row_type.nbytes
    tiers = [MemoryTier(HOST, Budget(rows * size), size, 60, 60) for rows in rooms]
    if is_cached:
        tiers.append(DiskTier(CacheFolder.chosen(), {"data": "tokens"}, size, 60, numbered))
    gatherer = Gatherer(Store(Tokens(), tiers, Workers(2, "test")), Tokens.row_type, HOST, 2)
    for seed in range(3):
        records = np.random.default_rng(seed).permutation(120).reshape(8, 15) % 60
        assert torch.equal(gatherer.submit(records).result(), Tokens.values[records])
        wait_a_tick()
    assert gatherer.store.counts["made"] == made


LAYOUTS = {
    "transposed": lambda items: np.array(items.T.tolist()).T,
    "reversed": lambda items: items[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda items: np.repeat(items, 2, axis=1)[:, ::2],
    "big-endian": lambda items: np.asfortranarray(items, ">u2"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_samplers_arrays_may_lie_anyhow_in_memory(catalog, paired_root, layout, batch_size):
    class Sampler:
        def deal(self, catalog, seed, epoch, numbers):
            items = LAYOUTS[layout]((numbers[:, None] * [1, 7, 11] + [0, 1, 2]) % 60)
            return rg.Deal(items, items, numbers % 3, {"items": items.astype(int)})

    loader = rg.GameLoader(catalog, Sampler(), batch_size, pixels=PIXELS, games=60)
    for batch in [*loader, *loader]:
        assert_opencv_pixels(batch, paired_root, catalog)
        assert torch.equal(batch.info["items"], batch.info["candidate_index"])


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_rows_beyond_the_budget_cost_in_proportion():
    vectors = np.random.default_rng(0).random((16, 100_000), np.float32).T  # So they are copied.
    catalog = rg.Catalog.from_arrays(vectors, memory="1MB")
    loader = rg.GameLoader(catalog, rg.Game(16, distractors="any"), 4096, device="cpu")

    def check():
        _, _, candidates, info = loader.batch(0)
        assert np.array_equal(candidates, vectors[info["candidate_index"]])

    assert peak_bytes(check) < 40e6  # The batch has 4 MB.


@pytest.mark.parametrize("ending", ["close", "drop", "warm"])
def test_a_row_format_keeps_nothing_beyond_its_budget(tmp_path, ending, monkeypatch):
    # tracemalloc would count the spare rows, whose pages are never touched.
    monkeypatch.setattr("refgame._rows.build._SPARE_ROWS", 0)
    root, kept = write_paired(tmp_path, classes=5, per_class=30), []
    catalog = rg.Catalog.open(root, memory="1GB" if ending == "warm" else 0, cache_dir=None)
    rg.GameLoader(catalog, rg.Game(2), 1, device="cpu").batch(0)
    gc.collect()
    tracemalloc.start()
    try:
        for size in (120, 124, 128):
            pixels = rg.Pixels(size, dtype=torch.uint8, fit="pad")
            kept.append(rg.GameLoader(catalog, rg.Game(2), 1, pixels=pixels, device="cpu"))
            assert sum(1 for _ in kept[-1]) == 150
            {"close": kept[-1].close, "drop": kept.clear, "warm": int}[ending]()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held - sum(loader.stats.kept_bytes for loader in kept) < 1.5e6


def second_run(root, **options):
    def loader():
        catalog = rg.Catalog.open(root, threads=2)
        return rg.GameLoader(
            catalog, rg.Game(), 8, **{"pixels": PIXELS, "device": "cpu", **options}
        )

    list(loader())
    wait_a_tick()
    return loader()


def refuse(monkeypatch, what, code):
    module = fcntl if what == "lease" else mmap
    real = getattr(module, module.__name__)

    def fail(file, *arguments, **options):
        if arguments == (fcntl.F_SETLEASE, fcntl.F_RDLCK) if what == "lease" else file != -1:
            raise OSError(code, os.strerror(code))
        return real(file, *arguments, **options)

    monkeypatch.setattr(module, module.__name__, fail)


@needs_leases
@pytest.mark.parametrize(
    ("what", "code"), [("lease", errno.EAGAIN), ("lease", errno.EACCES), ("map", errno.ENODEV)]
)
@pytest.mark.parametrize("epochs_before", [0, 1])
def test_rows_that_cannot_be_read_in_place_go_to_ram(
    paired_root, monkeypatch, what, code, epochs_before
):
    loader = second_run(paired_root)
    for _ in range(epochs_before * (what == "lease")):  # NFS grants leases until it recalls them.
        list(loader)
    refuse(monkeypatch, what, code)
    monkeypatch.setattr(disk, "_SECONDS_WITHOUT_A_LEASE", 0.01)
    wait_a_tick()
    for batch in [*loader, *loader]:
        assert_opencv_pixels(batch, paired_root, loader.catalog)
    assert (loader.stats.kept_bytes, loader.stats.decoded) == (60 * 3 * 32 * 32, 0)


@needs_leases
def test_a_second_run_writes_the_next_batch_during_the_step(paired_root, cache_dir):
    loader = second_run(paired_root, pixels=rg.Pixels.opencv(128), games=80)
    list(loader)
    next(batches := iter(loader))
    assert batches._pass._ahead[0].candidates._finish is not None
    assert loader.stats.kept_bytes == 0
    # That holds no lease for long, so a writer gets in, and what it spoils is noticed.
    (path,) = cache_dir.glob("*.rows")
    path.write_bytes(bytes(path.stat().st_size))
    for batch in batches:
        assert_opencv_pixels(batch, paired_root, loader.catalog)


@needs_leases
def test_rows_that_vanish_between_request_and_result_are_made_again(paired_root, cache_dir):
    loader = second_run(paired_root)
    list(loader)
    pending = loader._planner.gatherers[0].submit(np.arange(60))
    os.truncate(*cache_dir.glob("*.rows"), 0)
    expected = [opencv_image(paired_root / key, 32) for key in loader.catalog.keys]
    assert torch.equal(pending.result(), torch.stack(expected))


def test_a_bad_image_among_lost_rows_fails_only_its_own_step(paired_root, tmp_path, cache_dir):
    root = shutil.copytree(paired_root, tmp_path / "data")
    wait_a_tick()
    list(loader := second_run(root))
    parts = list(loader._planner.gatherers[0].submit_each(np.arange(54).reshape(18, 3)))
    os.truncate(*cache_dir.glob("*.rows"), 0)
    (root / loader.catalog.keys[10]).unlink()
    with pytest.raises(rg.ImageError):
        parts[3].result()
    assert torch.equal(parts[4].result()[0], opencv_image(root / loader.catalog.keys[12], 32))


@needs_leases
def test_a_second_run_checks_its_rows_without_a_copy(paired_root, monkeypatch):
    loader = second_run(paired_root)
    monkeypatch.delattr(DiskTier, "fill")  # Rows that it would have copied are now decoded.
    for batch in loader:
        assert_opencv_pixels(batch, paired_root, loader.catalog)
    assert (loader.stats.from_disk, loader.stats.decoded) == (60, 0)


def tokens_store():
    size = Tokens.row_type.nbytes
    tier = DiskTier(CacheFolder.chosen(), {"data": "tokens"}, size, 60, numbered)
    return Store(Tokens(), [tier], Workers(1, "test"))


@needs_leases
def test_idle_helpers_check_ahead_and_pass_over_a_damaged_row(cache_dir):
    records = np.arange(60)
    tokens_store().request(records).wait()
    with open(*cache_dir.glob("*.rows"), "r+b") as file:
        file.write(b"damage")
    wait_a_tick()
    store = tokens_store()
    sweep = store.check_ahead(records)
    deadline = time.monotonic() + 30
    while sweep and not store.counts["from_disk"] and time.monotonic() < deadline:
        time.sleep(0.01)
    assert np.count_nonzero(store.locate(records).addresses) == 59


def test_a_batch_does_not_wait_for_the_cache_while_more_are_coming(monkeypatch):
    writes = []
    offer = DiskTier.offer
    monkeypatch.setattr(DiskTier, "offer", lambda *given: writes.append(1) or offer(*given))
    store = tokens_store()
    with paused():
        first, last = store.request(np.arange(7)), store.request(np.arange(7, 14))
        first.wait()
        assert not writes
        last.wait()
        assert len(writes) == 2
