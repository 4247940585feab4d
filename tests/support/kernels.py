"""Kernels on rows of their own, and the outputs to try them with."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

import refgame as rg
from refgame._games.dice import Dice
from refgame._kernels.choose import checked
from refgame._kernels.devices.choose import device_at
from refgame._kernels.devices.device import HOST
from refgame._kernels.kernel import KernelInput
from refgame._kernels.located import LocatedRows, RowBlock, RowType
from refgame._kernels.reference import TorchKernel
from refgame._loader.augment_draws import draw_params

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.uint8]


def named(device):
    return device_at(torch.empty(0, device=device).device)


def block_of(rows, device):
    flat = rows.to(device.torch_device).contiguous().view(len(rows), -1).view(torch.uint8)
    return RowBlock(flat, device is HOST)


def run(kernel, rows, slots, draws=None):
    """The kernel's tensor of `rows[slots]`, as the second step of two."""
    block, slots = block_of(rows, kernel.device), np.asarray(slots)
    located = LocatedRows(block.addresses(np.stack([slots * 0, slots])), [block])
    draws = None if draws is None else np.stack([draws.numpy()[::-1], draws.numpy()])
    return kernel.start(KernelInput(kernel.device, located, draws), 1)().cpu()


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


def assert_every_level_is_exact(make, count):
    chance = np.random.default_rng(0)
    rows = torch.arange(256, dtype=torch.uint8).view(16, 16).repeat(1, 3, 1, 1)
    # Among them are some too small for a reciprocal, which must be divided after all.
    for exponent in [*chance.uniform(-3, 3, count), -39, 37]:
        mean, std = chance.uniform(0, 1, 3).tolist(), (chance.uniform(1, 2, 3) * 10**exponent)
        last = bool(chance.integers(2))
        pixels = rg.Pixels(16, mean=mean, std=std.tolist(), channels_last=last)
        assert torch.equal(run(make(pixels), rows, [0]), reference(rows, pixels)), pixels


EVERYTHING = rg.Augment(
    stored_size=(21, 35),
    crop=(0.02, 1),
    flip=0.5,
    jitter=0.8,
    brightness=0.8,
    contrast=0.8,
    saturation=0.8,
    hue=0.5,
    gray=0.2,
)


def drawn(pixels, count):
    return torch.from_numpy(draw_params(pixels, Dice.seeded(0).fork(np.arange(count))))


def every_augmented_pixels():
    for number, dtype in enumerate(DTYPES * 3):
        color = ["rgb", "bgr", "gray"][number % 3]
        scaling = {} if dtype == torch.uint8 else {"mean": 0.4, "std": 0.3}
        options = {"color": color, "channels_last": number < 6, "augment": EVERYTHING, **scaling}
        yield rg.Pixels((13, 19), dtype=dtype, **options)
    yield rg.Pixels(8, augment=rg.Augment(stored_size=4, flip=0.5))


def assert_equals_plain_torch(kernel):
    pixels = kernel.output
    shape = (6, 3, *pixels.augment.stored_size)
    rows = torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    slots, params = torch.arange(6), drawn(pixels, 6)
    expected = run(TorchKernel(pixels, HOST), rows, slots, params)
    assert torch.equal(run(checked(kernel), rows, slots, params), expected), pixels


IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
CROP = rg.Augment(crop=(0.1, 1), flip=0.5)
BLURRED = rg.Pixels(
    (40, 43),
    dtype=torch.bfloat16,
    channels_last=True,
    packed=True,
    augment=replace(CROP, blur=0.5),
    **IMAGENET,
)
# Between them, these take each branch of each kernel, with each output type.
CASES = {
    "float32": (rg.Pixels(64), 90),
    "bfloat16": (rg.Pixels(64, dtype=torch.bfloat16, **IMAGENET), 90),
    "bfloat16 on an old card": (rg.Pixels(64, dtype=torch.bfloat16, **IMAGENET), 75),
    "float16 bgr": (rg.Pixels(32, dtype=torch.float16, color="bgr", max_value=255, mean=127), 80),
    "uint8 gray": (rg.Pixels(28, dtype=torch.uint8, color="gray"), 80),
    "last bfloat16": (rg.Pixels(64, dtype=torch.bfloat16, channels_last=True, **IMAGENET), 80),
    "last uint8": (rg.Pixels(64, dtype=torch.uint8, color="bgr", channels_last=True), 90),
    "odd gray": (rg.Pixels((13, 21), color="gray", channels_last=True, std=1e-39), 90),
    "one pixel": (rg.Pixels(1), 80),
    "features": (RowType((64,), torch.float32), 90),
    "long rows": (RowType((1002,), torch.complex64), 80),
    "odd rows": (RowType((7,), torch.bool), 90),
    "one byte": (RowType((), torch.uint8), 80),
    "augmented": (rg.Pixels(64, augment=EVERYTHING, **IMAGENET), 90),
    "augmented gray": (rg.Pixels(19, dtype=torch.bfloat16, color="gray", augment=EVERYTHING), 80),
    "cropped": (rg.Pixels(128, dtype=torch.float16, color="bgr", augment=CROP), 80),
    "cropped last": (rg.Pixels(64, dtype=torch.uint8, channels_last=True, augment=CROP), 90),
    "packed": (rg.Pixels(64, packed=True, **IMAGENET), 90),
    "packed odd gray": (rg.Pixels((13, 21), dtype=torch.uint8, color="gray", packed=True), 75),
    "packed last": (
        rg.Pixels(40, dtype=torch.bfloat16, color="bgr", channels_last=True, packed=True),
        80,
    ),
    "augmented packed": (rg.Pixels(64, augment=EVERYTHING, packed=True), 90),
}
