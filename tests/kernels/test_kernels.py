import itertools

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._kernels.choose import checked, make_fast_kernel
from refgame._kernels.devices.device import HOST
from refgame._kernels.kernel import KernelInput
from refgame._kernels.located import LocatedRows, RowType
from refgame._kernels.reference import TorchKernel
from support.kernels import DTYPES, block_of, named, run


def every_pixels(size):
    for dtype, color, last in itertools.product(DTYPES, ["rgb", "bgr", "gray"], [False, True]):
        options = {"dtype": dtype, "color": color, "channels_last": last}
        yield rg.Pixels(size, **options)
        if dtype != torch.uint8:
            channels = slice(1 if color == "gray" else 3)
            mean, std = (0.485, 0.456, 0.406)[channels], (0.229, 0.224, 0.225)[channels]
            yield rg.Pixels(size, mean=mean, std=std, **options)
            yield rg.Pixels(size, max_value=255, mean=127.5, **options)


def random_rows(pixels, count=5):
    levels = np.random.default_rng(0).integers(0, 256, (count, 3, *pixels.size), np.uint8)
    return torch.from_numpy(levels)


def reference(rows, pixels):
    """torchvision's `ToTensor` and `Normalize`, with Pillow's grey."""
    if pixels.color == "gray":
        images = (Image.fromarray(row.permute(1, 2, 0).numpy()).convert("L") for row in rows)
        rows = torch.from_numpy(np.stack([np.array(image)[None] for image in images]))
    elif pixels.color == "bgr":
        rows = rows.flip(1)
    if pixels.dtype == torch.uint8:
        return rows
    values = rows.float().div(255) if pixels.max_value == 1 else rows.float()
    values = values - torch.tensor(pixels.mean or 0.0).view(-1, 1, 1)
    return (values / torch.tensor(pixels.std or 1.0).view(-1, 1, 1)).to(pixels.dtype)


def assert_matches_reference(kernel):
    pixels, device = kernel.output, kernel.device
    rows, slots = random_rows(pixels), np.array([[[4, 0, 0], [2, 1, 3]]])
    expected = reference(rows[slots.ravel()], pixels).unflatten(0, (2, 3))
    blocks = [block_of(rows, device), block_of(rows.flip(0), device)]
    together = blocks[0].addresses(slots)
    scattered = np.where(slots % 2, together, blocks[1].addresses(4 - slots))
    for addresses in (together, np.asfortranarray(scattered)):
        got = kernel.start(KernelInput(device, LocatedRows(addresses, blocks)))()
        assert got.dtype == pixels.dtype
        assert torch.equal(got.cpu(), expected), pixels
        layout = torch.channels_last if pixels.channels_last else torch.contiguous_format
        assert got.flatten(0, 1).is_contiguous(memory_format=layout)
        assert got.flatten(0, 1).data_ptr() == got.data_ptr()


@pytest.mark.parametrize("size", [(1, 1), (16, 32), (13, 21)])
def test_the_fast_kernel_equals_the_reference(size, device):
    for pixels in every_pixels(size):
        assert_matches_reference(make_fast_kernel(pixels, named(device), threads=2))


ROW_TYPES = [
    RowType((), torch.float64),
    RowType((7,), torch.bool),
    RowType((3, 5), torch.int16),
    RowType((2, 3, 352), torch.bfloat16),
    RowType((1001,), torch.complex64),
]


def assert_copies(kernel, count=9):
    shape, dtype = row_type = kernel.output
    chance = np.random.default_rng(0)
    rows = torch.from_numpy(chance.integers(0, 256, (5, row_type.nbytes), np.uint8))
    got = run(kernel, rows, slots := chance.integers(0, 5, (count, 2)))
    assert (got.shape, got.dtype) == ((count, 2, *shape), dtype)
    assert torch.equal(got.flatten().view(torch.uint8), rows[slots].flatten())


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


def assert_every_level_is_exact(make, count):
    chance = np.random.default_rng(0)
    rows = torch.arange(256, dtype=torch.uint8).view(16, 16).repeat(1, 3, 1, 1)
    # Among them are some too small for a reciprocal, which must be divided after all.
    for exponent in [*chance.uniform(-3, 3, count), -39, 37]:
        mean, std = chance.uniform(0, 1, 3).tolist(), (chance.uniform(1, 2, 3) * 10**exponent)
        last = bool(chance.integers(2))
        pixels = rg.Pixels(16, mean=mean, std=std.tolist(), channels_last=last)
        assert torch.equal(run(make(pixels), rows, [0]), reference(rows, pixels)), pixels


def test_every_level_is_exact_with_any_scaling(device):
    count = 60 if device == "cpu" else 4
    assert_every_level_is_exact(lambda pixels: make_fast_kernel(pixels, named(device), 1), count)
