"""Launches the Triton kernel."""

import math

import torch

from .._device.device import Device
from .._pixels import Pixels, row_format
from .._rows.producer import RowType
from .kernel import Kernel, KernelInput, Output, Scaling
from .triton_augment import augment_images
from .triton_code import assemble_images, copy_rows

_BLOCK = 2048
# A fused multiply-add would round differently from the CPU.
OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}


class TritonKernel(Kernel):
    """One launch on the current stream for each tensor."""

    name = "triton"

    def __init__(self, output: Output, device: Device) -> None:
        super().__init__(output, device)
        if isinstance(output, RowType):
            self._code, self._blocks = copy_rows, math.ceil(output.nbytes / _BLOCK)
            self._constants: dict[str, object] = {"SIZE": output.nbytes, "BLOCK": _BLOCK}
        else:
            self._code = augment_images if output.augment else assemble_images
            self._blocks = 1 if output.augment else math.ceil(math.prod(output.shape) / _BLOCK)
            self._constants = constants(output)

    def write(self, given: KernelInput, step: int, out: torch.Tensor) -> None:
        inputs = [tensor[step] for tensor in given.upload.tensors()]
        out = out.view(-1).view(torch.uint8) if self._code is copy_rows else out
        # Triton launches on the current device.
        with torch.cuda.device(out.get_device()):
            self._code[(given.count * self._blocks,)](out, *inputs, **self._constants, **OPTIONS)


def constants(pixels: Pixels) -> dict[str, object]:
    channels, height, width = pixels.shape
    divisor, mean, std = Scaling.of(pixels)
    fixed: dict[str, object] = {
        "AREA": height * width,
        "CHANNELS": channels,
        "REVERSED": pixels.color == "bgr",
        "CHANNELS_LAST": pixels.channels_last,
        "SCALING": (
            divisor,
            *(v[c % channels] if v else None for v in (mean, std) for c in range(3)),
        ),
        "BLOCK": _BLOCK,
    }
    if augment := pixels.augment:
        _, stored_height, stored_width = row_format(pixels).shape
        fixed |= {"WIDTH": width, "STORED_WIDTH": stored_width, "BLOCK": _BLOCK // 4}
        fixed["STORED_AREA"] = stored_height * stored_width
        for name in ("brightness", "contrast", "saturation", "hue", "gray"):
            fixed[name.upper()] = bool(getattr(augment, name))
    return fixed
