"""Launches the Triton kernel."""

import math
from collections.abc import Sequence

import torch

from .._pixels import Pixels, row_format
from .kernel import Kernel, Part, Scaling
from .triton_augment import augment_images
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

    def write(self, parts: Sequence[Part], out: torch.Tensor, params: torch.Tensor | None) -> None:
        with torch.cuda.device(self._device_index):
            for rows, slots, places in parts:
                if params is None:
                    launch = assemble_images[(slots.numel() * self._blocks,)]
                    launch(rows, out, slots, places, **self._constants, **OPTIONS)
                else:
                    launch = augment_images[(slots.numel(),)]
                    launch(rows, out, slots, places, params, **self._constants, **OPTIONS)


def constants(pixels: Pixels) -> dict[str, object]:
    channels, height, width = pixels.shape
    divisor, mean, std = Scaling.of(pixels)
    fixed: dict[str, object] = {
        "AREA": height * width,
        "CHANNELS": channels,
        "REVERSED": pixels.color == "bgr",
        "CHANNELS_LAST": pixels.channels_last,
        "DIVISOR": divisor,
        **{f"MEAN_{c}": mean[c % channels] if mean else None for c in range(3)},
        **{f"STD_{c}": std[c % channels] if std else None for c in range(3)},
        "BLOCK": _BLOCK,
    }
    if augment := pixels.augment:
        _, stored_height, stored_width = row_format(pixels).shape
        fixed |= {"WIDTH": width, "STORED_WIDTH": stored_width, "BLOCK": _BLOCK // 4}
        fixed["STORED_AREA"] = stored_height * stored_width
        for name in ("brightness", "contrast", "saturation", "hue", "gray"):
            fixed[name.upper()] = bool(getattr(augment, name))
    return fixed
