"""What only a GPU can show. Tests elsewhere that take `device` run on one too."""

import pytest
import torch

import refgame as rg
from helpers import assert_same_batches
from refgame._assemble import choose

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
