"""Launches the Triton kernel."""

import math
from collections.abc import Sequence

import torch

from .._pixels import Pixels
from .kernel import Kernel, Part, Scaling
from .triton_code import assemble_images

_BLOCK = 2048
# A fused multiply-add would round differently from the CPU.
OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}


class TritonKernel(Kernel):
    name = "triton"

    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        super().__init__(pixels, device)
        self._constants = constants(pixels)
        self._blocks = math.ceil(math.prod(pixels.shape) / _BLOCK)
        # Triton launches on the current device. An index of -1 leaves that as it is.
        self._device_index = device.index if device.type == "cuda" else -1

    def write(self, parts: Sequence[Part], out: torch.Tensor) -> None:
        with torch.cuda.device(self._device_index):
            for rows, slots, places in parts:
                launch = assemble_images[(slots.numel() * self._blocks,)]
                launch(rows, out, slots, places, **self._constants, **OPTIONS)


def constants(pixels: Pixels) -> dict[str, object]:
    channels, height, width = pixels.shape
    divisor, mean, std = Scaling.of(pixels)
    return {
        "AREA": height * width,
        "CHANNELS": channels,
        "REVERSED": pixels.color == "bgr",
        "CHANNELS_LAST": pixels.channels_last,
        "DIVISOR": divisor,
        **{f"MEAN_{c}": mean[c % channels] if mean else None for c in range(3)},
        **{f"STD_{c}": std[c % channels] if std else None for c in range(3)},
        "BLOCK": _BLOCK,
    }
