"""The CPU kernel's code for one augmented image."""

from collections.abc import Callable
from typing import cast

from .._augment import Augment
from .._pixels import Pixels, row_format
from .._system import simd
from .._system.simd import F32, I32, I64, U8, Function, Value
from .augmenting import Color, Params, between, counted_luma, luma, position, recolor
from .cpu_blur import Strips

# Recolouring is a long chain of steps, so wide strips keep more of the CPU busy.
_LANES = 16
_WINDOW = 16
_Reader = Callable[[Value], tuple[Value, Value]]
"""From a line's address to the levels of some columns, and of the columns after them."""


def augmented_strips(code: Function, pixels: Pixels, row: Value, params_address: Value) -> Strips:
    """Loops over the output."""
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
            if lanes == _LANES and _fits_windows(width, stored_width):
                read = _window_reader(left, stored_width)
            else:
                read = _word_reader(left, stored_width)
            levels = []
            for plane in planes:
                upper, lower = (between(*read(plane + line), across) for line in lines)
                levels.append(between(upper, lower, down))
            color = recolor(simd, cast(Color, levels), params, mean, augment)
            channels = {"rgb": color, "bgr": color[::-1], "gray": (luma(color),)}[pixels.color]
            yield y, start, list(channels)


def _word_reader(columns: Value, stored_width: int) -> _Reader:
    """One 4-byte read gives a pixel and the next. It starts early at a line's end."""
    starts = simd.minimum(columns, stored_width - 4.0)
    offsets, shift = starts.to(I32), (columns - starts).to(I32) * 8

    def read(line: Value) -> tuple[Value, Value]:
        words = line.gather(offsets) >> shift
        return (words & 255).to(F32), ((words >> 8) & 255).to(F32)

    return read


def _fits_windows(width: int, stored_width: int) -> bool:
    """8 samples and their next pixels span 16 bytes at most, unless wide lines round badly."""
    return simd.can_pick() and _WINDOW <= stored_width <= min(2 * width, 4096)


def _window_reader(columns: Value, stored_width: int) -> _Reader:
    """One 16-byte read serves half a strip, which is faster than a read for each pixel."""
    # Shuffles that join the first halves of two vectors, and their second halves.
    halves = [[*range(at, at + 8), *range(at + 16, at + 24)] for at in (0, 8)]
    # A flip reverses the columns, so either end may be the lowest.
    ends = (columns.shuffle(columns, [end] * 8 + [end + 8] * 8) for end in (0, 7))
    starts = simd.minimum(simd.minimum(*ends), float(stored_width - _WINDOW))
    # A line's last pixel has no next one. Its weight is 0, so any byte will do.
    here = (columns - starts).to(I32).to(U8)
    windows = [(starts.lane(half[0]).to(I64), here.shuffle(here + 1, half)) for half in halves]

    def read(line: Value) -> tuple[Value, Value]:
        first, second = ((line + at).load(U8, _WINDOW).pick(order) for at, order in windows)
        levels, following = (first.shuffle(second, half).to(I32).to(F32) for half in halves)
        return levels, following

    return read


def _mean_luma(code: Function, planes: list[Value], stored_width: int, params: Params) -> Value:
    total = code.variable(0)
    height = params.bottom - params.top + 1.0
    with code.each(height.to(I64)) as y:
        line = (y + params.top.to(I64)) * stored_width
        for start, lanes in code.strips(stored_width, 2 * _LANES):
            levels = [(plane + line + start).load(U8, lanes).to(I32).to(F32) for plane in planes]
            counted = counted_luma(simd, cast(Color, levels), params)
            columns = start.to(F32).spread(lanes) + range(lanes)
            outside = (columns > params.right) | (params.left > columns)
            total.store(total.load(I64) + simd.where(outside, 0.0, counted).to(I32).sum().to(I64))
    area: Value = height * (params.right - params.left + 1.0)
    return total.load(I64).to(F32) / area
