"""Kernels on rows of their own, and the outputs to try them with."""

from dataclasses import replace

import numpy as np
import torch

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
