"""The kernel in plain torch operations: the reference for the others, and their stand-in."""

import operator
from collections.abc import Callable, Sequence
from typing import cast

import torch

from .._augment import Augment
from .._pixels import Pixels
from .._system.devices import keep_for_current_stream
from .augmenting import Color, Params, between, counted_luma, luma, position, recolor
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

    def write(self, parts: Sequence[Part], out: torch.Tensor, params: torch.Tensor | None) -> None:
        out = out.view(-1, *out.shape[-3:])
        if self.pixels.channels_last:
            out = out.movedim(-1, -3)
        for rows, slots, places in parts:
            levels = rows.index_select(0, slots)
            if params is None:
                images = self._convert(self._reorder(levels))
            else:
                own = params if places is None else params.index_select(0, places)
                images = self._convert(_augmented(levels, own, self.pixels))
            if places is None:
                out.copy_(images)
            else:
                out.index_copy_(0, places, images)

    def _reorder(self, levels: torch.Tensor) -> torch.Tensor:
        if self.pixels.color == "bgr":
            levels = levels.flip(1)
        elif self.pixels.color == "gray":
            red, green, blue = (levels[:, c, None].int() * w for c, w in enumerate(GRAY_WEIGHTS))
            levels = (red + green + blue + 0x8000) >> 16
        return levels

    def _convert(self, levels: torch.Tensor) -> torch.Tensor:
        if self.pixels.dtype == torch.uint8:
            return (levels + 0.5 if levels.is_floating_point() else levels).to(torch.uint8)
        values = levels.float()
        for operation, operand in self._steps:
            keep_for_current_stream(operand)
            operation(values, operand)
        return values.to(self.pixels.dtype)


def _augmented(rows: torch.Tensor, drawn: torch.Tensor, pixels: Pixels) -> torch.Tensor:
    augment, params = cast(Augment, pixels.augment), Params(*drawn.T[..., None, None])
    stored, count = rows.float(), len(rows)

    def grid(height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        down, across = (
            torch.arange(n, dtype=torch.float32, device=rows.device) for n in (height, width)
        )
        return down[:, None], across

    def at(y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        index = (y.long() * rows.shape[3] + x.long()).view(count, 1, -1).expand(-1, 3, -1)
        return stored.flatten(2).gather(2, index).view(count, 3, *pixels.shape[1:]).transpose(0, 1)

    mean = None
    if augment.contrast:
        y, x = grid(*rows.shape[2:])
        inside = (y >= params.top) & (y <= params.bottom) & (x >= params.left) & (x <= params.right)
        counted = counted_luma(torch, cast(Color, stored.unbind(1)), params).long() * inside
        area = (params.bottom - params.top + 1) * (params.right - params.left + 1)
        mean = counted.sum((1, 2), keepdim=True).float() / area

    y, x = grid(*pixels.shape[1:])
    above, down = position(torch, y, params.y_origin, params.y_step, params.top, params.bottom)
    left, across = position(torch, x, params.x_origin, params.x_step, params.left, params.right)
    below, right = torch.minimum(above + 1, params.bottom), torch.minimum(left + 1, params.right)
    upper, lower = (between(at(line, left), at(line, right), across) for line in (above, below))
    color = recolor(torch, between(upper, lower, down).unbind(), params, mean, augment)
    return torch.stack({"rgb": color, "bgr": color[::-1], "gray": (luma(color),)}[pixels.color], 1)
