"""The CPU kernel's code for one augmented image."""

from typing import cast

from ..._augment import Augment
from ..._pixels import Pixels, row_format
from .. import compiler as simd
from ..augmenting import Color, Params, counted_luma, luma, recolor
from ..compiler import F32, I32, I64, U8, Function, Value
from .resample import Strips, resampled_strips

_LANES_OF_A_SUM = 32


def load_params(draws: Value) -> Params:
    return Params(*((draws + 4 * at).load(F32) for at in range(len(Params._fields))))


def augmented_strips(
    code: Function, pixels: Pixels, row: Value, draws: Value, room: Value, lanes: int
) -> Strips:
    """Loops over the output."""
    augment = cast(Augment, pixels.augment)
    _, stored_height, stored_width = row_format(pixels).shape
    planes = [row + plane * stored_height * stored_width for plane in range(3)]
    params = load_params(draws)
    mean = _mean_luma(code, planes, stored_width, params) if augment.contrast else None
    for y, x, levels in resampled_strips(code, pixels, planes, params, room, lanes):
        color = recolor(simd, cast(Color, levels), params, mean, augment)
        yield y, x, list({"rgb": color, "bgr": color[::-1], "gray": (luma(color),)}[pixels.color])


def _mean_luma(code: Function, planes: list[Value], stored_width: int, params: Params) -> Value:
    total = code.variable(0)
    height = params.bottom - params.top + 1.0
    with code.each(height.to(I64)) as y:
        line = (y + params.top.to(I64)) * stored_width
        for start, lanes in code.strips(stored_width, _LANES_OF_A_SUM):
            levels = [(plane + line + start).load(U8, lanes).to(I32).to(F32) for plane in planes]
            counted = counted_luma(simd, cast(Color, levels), params)
            columns = start.to(F32).spread(lanes) + range(lanes)
            outside = (columns > params.right) | (params.left > columns)
            total.store(total.load(I64) + simd.where(outside, 0.0, counted).to(I32).sum().to(I64))
    area: Value = height * (params.right - params.left + 1.0)
    return total.load(I64).to(F32) / area
