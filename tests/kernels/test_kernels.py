from collections import deque

import numpy as np
import pytest
import torch

import refgame as rg
from refgame._kernels.choose import checked, make_fast_kernel
from refgame._kernels.devices.device import HOST
from refgame._kernels.kernel import KernelInput
from refgame._kernels.located import LocatedRows, RowBlock
from refgame._kernels.reference import TorchKernel
from support.kernels import (
    DTYPES,
    ROW_TYPES,
    assert_copies,
    assert_every_level_is_exact,
    assert_matches_reference,
    every_pixels,
    named,
    random_rows,
    reference,
    run,
)


@pytest.mark.parametrize("size", [(1, 1), (16, 32), (13, 21)])
def test_the_fast_kernel_equals_the_reference(size, device):
    for pixels in every_pixels(size):
        assert_matches_reference(make_fast_kernel(pixels, named(device), threads=2))


@pytest.mark.parametrize("row_type", ROW_TYPES, ids=str)
def test_rows_of_any_shape_and_type_are_copied_bit_for_bit(row_type, device):
    for count in (1, 2500):
        assert_copies(make_fast_kernel(row_type, named(device), threads=3), count)
    assert_copies(TorchKernel(row_type, named(device)))


def test_plain_torch_equals_the_reference(device):
    for pixels in every_pixels((13, 21)):
        assert_matches_reference(TorchKernel(pixels, named(device)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels_last", [False, True])
def test_large_outputs_are_right_on_many_threads(dtype, channels_last):
    options = {"mean": (0.1, 0.2, 0.3)} if dtype.is_floating_point else {}
    color = "bgr" if dtype.itemsize == 2 else "rgb"
    pixels = rg.Pixels(128, dtype=dtype, channels_last=channels_last, color=color, **options)
    kernel, rows = make_fast_kernel(pixels, HOST, threads=4), random_rows(pixels, 200)
    expected = reference(rows, pixels)
    for shift in range(5):
        slots = torch.arange(200).roll(shift)
        assert torch.equal(run(kernel, rows, slots), expected[slots])


def test_helpers_go_on_to_later_tensors_even_if_some_are_dropped():
    """More jobs than one chain takes, of two kernels and with both kinds of stores."""
    outputs = [rg.Pixels.opencv(128, dtype=torch.uint8), rg.Pixels.opencv(128)]
    kernels = [make_fast_kernel(pixels, HOST, threads=3) for pixels in outputs]
    kernels[0].share_helpers(kernels[1])
    rows = random_rows(outputs[0], 49)
    expected = [reference(rows, pixels) for pixels in outputs]
    block = RowBlock(rows.flatten(1))
    slots = np.stack([np.roll(np.arange(49), step) for step in range(150)])
    given = KernelInput(HOST, LocatedRows(block.addresses(slots), [block]))
    started = deque()
    for step in range(150):
        finish = kernels[step % 2].start(given, step, is_early=True)
        if step % 7:
            started.append((step, finish))
        if len(started) > 3:
            due, finish = started.popleft()
            assert torch.equal(finish(), expected[due % 2][slots[due]])


def test_offsets_reach_past_4_gib(device):
    pixels = rg.Pixels(128, dtype=torch.uint8)
    rows = torch.empty((90_000, 3, 128, 128), dtype=torch.uint8, device=device)
    slots = torch.tensor([89_999, 45_000], device=device)
    rows[slots] = expected = random_rows(pixels, 2).to(device)
    kernel = make_fast_kernel(pixels, named(device), threads=1)
    assert torch.equal(run(kernel, rows, slots.cpu()), expected.cpu())


def test_the_self_check_catches_a_wrong_kernel():
    class Swapped(TorchKernel):
        def _converted(self, levels, pixels):
            return super()._converted(levels.flip(1), pixels)

    with pytest.raises(rg.BackendError, match="wrong pixels"):
        checked(Swapped(rg.Pixels(8), HOST))


def test_every_level_is_exact_with_any_scaling(device):
    count = 60 if device == "cpu" else 4
    assert_every_level_is_exact(lambda pixels: make_fast_kernel(pixels, named(device), 1), count)
