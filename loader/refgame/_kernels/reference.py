"""The kernel in plain torch operations: the reference for the others, and their fallback."""

from typing import cast

import numpy as np
import torch

from .._augment import Augment
from .._images.packed import unpack
from .._pixels import Pixels, row_format
from .augmenting import (
    Color,
    Params,
    between,
    blur_radius,
    counted_luma,
    filtered,
    output_channels,
    position,
    recolor,
)
from .kernel import GRAY_WEIGHTS, Kernel, KernelInput, Scaling
from .located import LocatedRows, RowType


class TorchKernel(Kernel):
    """Slow, but it needs no compiler and is easy to check by eye."""

    name = "torch"

    def write(self, given: KernelInput, step: int, out: torch.Tensor) -> None:
        output = self.output
        rows = self._gathered(given, step)
        if isinstance(output, RowType):
            out.view(-1).view(torch.uint8).copy_(rows.view(-1))
            return
        shape = row_format(output).shape
        levels = unpack(rows, *shape[1:]) if output.packed else rows.view(-1, *shape)
        if output.augment:
            draws = given.upload.tensors()[1][step].view(len(rows), -1)
            fields = len(Params._fields)
            levels = _augmented(levels, draws[:, :fields], output)
            if blur_radius(output):
                levels = _blurred(levels, draws[:, fields:])
        else:
            levels = _reordered(levels, output)
        self._arranged(out).flatten(0, -4).copy_(self._converted(levels, output))

    def _gathered(self, given: KernelInput, step: int) -> torch.Tensor:
        addresses, blocks = given.rows
        rows = blocks[0].rows.new_empty(given.count, blocks[0].rows.shape[1])
        with given.guard:
            for block, *numbers in LocatedRows(addresses[step], blocks).by_block():
                places, slots = map(self.device.upload, numbers)
                rows.index_copy_(0, places, block.rows.index_select(0, slots))
        return rows

    def _converted(self, levels: torch.Tensor, pixels: Pixels) -> torch.Tensor:
        if pixels.dtype == torch.uint8:
            return (levels + 0.5 if levels.is_floating_point() else levels).to(torch.uint8)
        values = levels.float()
        divisor, mean, std = Scaling.of(pixels)
        for apply, operand in ((values.div_, divisor), (values.sub_, mean), (values.div_, std)):
            if operand is not None:
                # As a tensor, since CUDA divides by a Python number through its reciprocal.
                apply(self.device.upload(np.array(operand, "f4").reshape(-1, 1, 1)))
        return values.to(pixels.dtype)


def _reordered(levels: torch.Tensor, pixels: Pixels) -> torch.Tensor:
    if pixels.color == "gray":
        red, green, blue = (levels[:, c, None].int() * w for c, w in enumerate(GRAY_WEIGHTS))
        return (red + green + blue + 0x8000) >> 16
    return levels.flip(1) if pixels.color == "bgr" else levels


def _blurred(levels: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
    taps = drawn.T[..., None, None, None].unbind()
    radius = len(taps) - 1
    height, width = levels.shape[2:]
    padded = torch.nn.functional.pad(levels, [radius] * 4, "reflect")
    across = filtered(lambda offset: padded.narrow(3, radius + offset, width), taps)
    down: torch.Tensor = filtered(lambda offset: across.narrow(2, radius + offset, height), taps)
    return down


def _augmented(rows: torch.Tensor, drawn: torch.Tensor, pixels: Pixels) -> torch.Tensor:
    augment = cast(Augment, pixels.augment)
    params = Params(*drawn.T[..., None, None])
    stored = rows.float()
    count = len(rows)

    def grid(height: int, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        down = torch.arange(height, dtype=torch.float32, device=rows.device)
        across = torch.arange(width, dtype=torch.float32, device=rows.device)
        return down[:, None], across

    def at(y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        index = (y.long() * rows.shape[3] + x.long()).view(count, 1, -1).expand(-1, 3, -1)
        return stored.flatten(2).gather(2, index).view(count, 3, *pixels.shape[1:]).transpose(0, 1)

    mean = None  # The crop's brightness, which contrast scales about.
    if augment.contrast:
        y, x = grid(*rows.shape[2:])
        inside = (y >= params.top) & (y <= params.bottom) & (x >= params.left) & (x <= params.right)
        lumas = counted_luma(torch, cast(Color, stored.unbind(1)), params).long()
        counted = torch.where(inside, lumas, 0)
        area = (params.bottom - params.top + 1) * (params.right - params.left + 1)
        mean = counted.sum((1, 2), keepdim=True).float() / area

    # Each output pixel is a blend of the four stored pixels around it.
    y, x = grid(*pixels.shape[1:])
    above, down = position(torch, y, params.y_origin, params.y_step, params.top, params.bottom)
    left, across = position(torch, x, params.x_origin, params.x_step, params.left, params.right)
    below = torch.minimum(above + 1, params.bottom)
    right = torch.minimum(left + 1, params.right)
    upper, lower = (between(at(line, left), at(line, right), across) for line in (above, below))
    color = recolor(torch, between(upper, lower, down).unbind(), params, mean, augment)
    return torch.stack(output_channels(color, pixels), 1)
