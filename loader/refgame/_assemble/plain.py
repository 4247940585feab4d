"""The kernel in plain torch operations: the reference for the others, and their stand-in."""

import operator
from collections.abc import Callable, Sequence

import torch

from .._pixels import Pixels
from .._system.devices import keep_for_current_stream
from .kernel import GRAY_WEIGHTS, Kernel, Part, Scaling


class TorchKernel(Kernel):
    name = "torch"

    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        super().__init__(pixels, device)
        # As tensors, since CUDA divides by a Python number through its reciprocal.
        operations = (operator.itruediv, operator.isub, operator.itruediv)
        self._steps: list[tuple[Callable[..., object], torch.Tensor]] = [
            (operation, torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1))
            for operation, values in zip(operations, Scaling.of(pixels), strict=True)
            if values is not None
        ]

    def write(self, parts: Sequence[Part], out: torch.Tensor) -> None:
        out = out.view(-1, *out.shape[-3:])
        if self.pixels.channels_last:
            out = out.movedim(-1, -3)
        for rows, slots, places in parts:
            images = self._convert(rows.index_select(0, slots))
            if places is None:
                out.copy_(images)
            else:
                out.index_copy_(0, places, images)

    def _convert(self, levels: torch.Tensor) -> torch.Tensor:
        if self.pixels.color == "bgr":
            levels = levels.flip(1)
        elif self.pixels.color == "gray":
            red, green, blue = (levels[:, c, None].int() * w for c, w in enumerate(GRAY_WEIGHTS))
            levels = (red + green + blue + 0x8000) >> 16
        if self.pixels.dtype == torch.uint8:
            return levels.to(torch.uint8)
        values = levels.float()
        for operation, operand in self._steps:
            keep_for_current_stream(operand)
            operation(values, operand)
        return values.to(self.pixels.dtype)
