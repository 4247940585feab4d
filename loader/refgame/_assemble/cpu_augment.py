"""The CPU kernel's code for one augmented image."""

from collections.abc import Iterator
from typing import cast

from .._augment import Augment
from .._pixels import Pixels, row_format
from . import simd
from .augmenting import Color, Params, between, counted_luma, luma, position, recolor
from .simd import F32, I32, I64, U8, Function, Value

_LANES = 8


def augmented_strips(
    code: Function, pixels: Pixels, row: Value, params_address: Value
) -> Iterator[tuple[Value, list[Value]]]:
    """Loops over the output. Yields each strip's first pixel, and its levels in each channel."""
    augment = cast(Augment, pixels.augment)
    _, height, width = pixels.shape
    _, stored_height, stored_width = row_format(pixels).shape
    planes = [row + plane * stored_height * stored_width for plane in range(3)]
    params = Params(*((params_address + 4 * at).load(F32) for at in range(len(Params._fields))))
    mean = _mean_luma(code, planes, stored_width, params) if augment.contrast else None

    with code.each(height) as y:
        above, down = position(
            simd, y.to(F32), params.y_origin, params.y_step, params.top, params.bottom
        )
        below = simd.minimum(above + 1.0, params.bottom)
        lines = [line.to(I64) * stored_width for line in (above, below)]
        for start, lanes in code.strips(width, _LANES):
            columns = start.to(F32).spread(lanes) + range(lanes)
            left, across = position(
                simd, columns, params.x_origin, params.x_step, params.left, params.right
            )
            # One 4-byte read gives a pixel and the next. It starts early at a line's end.
            read_at = simd.minimum(left, stored_width - 4.0)
            offsets, shift = read_at.to(I32), (left - read_at).to(I32) * 8
            levels = []
            for plane in planes:
                words = [(plane + line).gather(offsets) >> shift for line in lines]
                upper, lower = (
                    between((word & 255).to(F32), ((word >> 8) & 255).to(F32), across)
                    for word in words
                )
                levels.append(between(upper, lower, down))
            color = recolor(simd, cast(Color, levels), params, mean, augment)
            channels = {"rgb": color, "bgr": color[::-1], "gray": (luma(color),)}[pixels.color]
            yield y * width + start, list(channels)


def _mean_luma(code: Function, planes: list[Value], stored_width: int, params: Params) -> Value:
    total = code.variable(0)
    height = params.bottom - params.top + 1.0
    with code.each(height.to(I64)) as y:
        line = (y + params.top.to(I64)) * stored_width
        for start, lanes in code.strips(stored_width, 4 * _LANES):
            levels = [(plane + line + start).load(U8, lanes).to(I32).to(F32) for plane in planes]
            counted = counted_luma(simd, cast(Color, levels), params)
            columns = start.to(F32).spread(lanes) + range(lanes)
            outside = (columns > params.right) | (params.left > columns)
            total.store(total.load(I64) + simd.where(outside, 0.0, counted).to(I32).sum().to(I64))
    area: Value = height * (params.right - params.left + 1.0)
    return total.load(I64).to(F32) / area
