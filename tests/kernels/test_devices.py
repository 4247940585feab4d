"""GPUs for which there is no kernel. torch's `meta` device stands in for them."""

import pytest
import torch

import refgame as rg
from refgame._kernels.devices.device import CopyOfHost, unfilled
from support.helpers import assert_same_batches

AUGMENTED = rg.Pixels(16, augment=rg.Augment(crop=(0.3, 1), flip=0.5))
CROPS = rg.Pixels(16, augment=rg.Augment(crop=(0.3, 1), stored_size="original"))


def make(catalog, pixels, device):
    loader = rg.GameLoader(catalog, rg.Game(3), 4, pixels=pixels, device="cpu")
    loader.device = torch.device(device)
    return loader


@pytest.mark.parametrize("pixels", [rg.Pixels(16), AUGMENTED, CROPS])
def test_every_tensor_is_a_copy_of_the_hosts(catalog, monkeypatch, pixels):
    for sender, target, candidates, info in make(catalog, pixels, "meta"):
        assert all(tensor.is_meta for tensor in (sender, target, candidates, *info.values()))
    # `meta` drops the values, so they are compared before they go there.
    monkeypatch.setattr(CopyOfHost, "deliver", lambda _, tensor: tensor.clone())
    assert_same_batches(make(catalog, pixels, "meta"), make(catalog, pixels, "cpu"))


def test_the_users_transform_runs_on_the_device(catalog):
    seen = []
    augment = rg.Augment(transform=lambda images: seen.append(images.device.type) or images)
    make(catalog, rg.Pixels(16, augment=augment), "meta").batch(0)
    assert seen == ["meta", "meta"]


def test_auto_takes_apples_gpu(catalog, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    assert rg.GameLoader(catalog, rg.Game(3), 4).device == torch.device("mps", 0)


def test_doubles_that_apples_gpu_cannot_hold_stay_on_the_host():
    doubles = torch.tensor([1 + 1e-12], dtype=torch.float64)
    assert CopyOfHost(torch.device("mps", 0)).deliver(doubles) is doubles


@pytest.mark.skipif(torch.xpu.is_available(), reason="this machine has one")
def test_a_missing_gpu_is_named(catalog):
    with pytest.raises(rg.BackendError, match="finds 0 XPU devices"):
        rg.GameLoader(catalog, rg.Game(3), 4, device="xpu")


def test_deterministic_algorithms_fill_no_output():
    torch.use_deterministic_algorithms(True)
    try:
        with torch.profiler.profile(record_shapes=True) as profiled:
            tensor = unfilled((4, 3, 8), torch.float16, torch.device("cpu"))
        assert torch.empty(2).isnan().all()
    finally:
        torch.use_deterministic_algorithms(False)
    assert (tensor.shape, tensor.dtype, tensor.is_contiguous()) == ((4, 3, 8), torch.float16, True)
    filled = [event.input_shapes[0] for event in profiled.events() if "fill" in event.name]
    assert filled in ([], [[0]])
