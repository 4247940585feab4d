"""The arithmetic of augmentation, written once for torch tensors and for vector code.

It works on grey levels from 0 to 255 in float32. `ops` is `torch` or `simd`. The Triton kernel
repeats it step by step, so that all kernels give the same bits.
"""

from typing import Any, NamedTuple

from .._augment import Augment

Color = tuple[Any, Any, Any]


class Params(NamedTuple):
    """One image's draw. Output column x reads the row at `x * x_step + x_origin`."""

    x_origin: Any
    x_step: Any
    y_origin: Any
    y_step: Any
    # The crop's first and last pixels.
    left: Any
    right: Any
    top: Any
    bottom: Any
    brightness: Any
    contrast: Any
    saturation: Any
    hue: Any
    """In sixths of the colour circle."""
    gray: Any


def luma(color: Color) -> Any:
    red, green, blue = color
    return red * 0.299 + green * 0.587 + blue * 0.114


def position(
    ops: Any, index: Any, origin: Any, step: Any, first: Any, last: Any
) -> tuple[Any, Any]:
    """The pixel before a sample, and the next pixel's weight, which is 0 at the crop's end."""
    exact = ops.clamp(index * step + origin, first, last)
    before = ops.floor(exact)
    return before, exact - before


def between(start: Any, end: Any, weight: Any) -> Any:
    return start + (end - start) * weight


def counted_luma(ops: Any, color: Color, params: Params) -> Any:
    """A stored pixel's part in the mean that contrast pivots on. Whole numbers add up alike."""
    red, green, blue = (ops.clamp(level * params.brightness, 0.0, 255.0) for level in color)
    return ops.floor(luma((red, green, blue)) + 0.5)


def recolor(ops: Any, color: Color, params: Params, mean: Any, augment: Augment) -> Color:
    def each(change: Any) -> Color:
        red, green, blue = (ops.clamp(change(level), 0.0, 255.0) for level in color)
        return red, green, blue

    if augment.brightness:
        color = each(lambda level: level * params.brightness)
    if augment.contrast:
        color = each(lambda level: between(mean, level, params.contrast))
    if augment.saturation:
        gray = luma(color)
        color = each(lambda level: between(gray, level, params.saturation))
    if augment.hue:
        color = _turn_hue(ops, color, params.hue)
    if augment.gray:
        gray = luma(color)
        color = each(lambda level: ops.where(params.gray > 0.0, gray, level))
    return color


def _turn_hue(ops: Any, color: Color, sixths: Any) -> Color:
    red, green, blue = color
    most = ops.maximum(ops.maximum(red, green), blue)
    chroma = most - ops.minimum(ops.minimum(red, green), blue)
    away_from_red = ops.where(most > green, red - green + chroma * 4.0, blue - red + chroma * 2.0)
    scaled_hue = ops.where(most > red, away_from_red, green - blue)
    hue = scaled_hue / ops.clamp(chroma, 1e-6, 255.0) + sixths

    def channel(offset: float) -> Any:
        angle = hue + offset
        angle = angle - ops.floor(angle * (1 / 6)) * 6.0
        return most - chroma * ops.clamp(ops.minimum(angle, angle * -1.0 + 4.0), 0.0, 1.0)

    return channel(5.0), channel(3.0), channel(1.0)
