"""The arithmetic of augmentation, written once for torch tensors and for vector code.

It works on grey levels from 0 to 255 in float32. `ops` is `torch` or `compiler`. The Triton kernel
repeats it step by step, so that all kernels give the same bits.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Flags, Floats
from .._augment import Augment
from .._pixels import Pixels

Color = tuple[Any, Any, Any]


class Params(NamedTuple):
    """One image's random choices. Output column x shows stored column `x * x_step + x_origin`."""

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


def output_channels(color: Color, pixels: Pixels) -> list[Any]:
    if pixels.color == "gray":
        return [luma(color)]
    return list(color[::-1] if pixels.color == "bgr" else color)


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
    """A stored pixel's brightness, for the mean that contrast scales about.

    It is rounded, so that the sum is the same in whatever order a kernel adds.
    """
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


# A tap is one weight of the blur. Those this small, or this many sigmas from the centre, are too
# weak to show in float32. They are dropped, since arithmetic on tiny floats is slow.
_LEAST_TAP = 1e-9
_MOST_SIGMAS = 6


def blur_radius(pixels: Pixels) -> int:
    """SimCLR's window is a tenth of the side: 23 pixels at 224. This is 0 without blur."""
    if not (pixels.augment and pixels.augment.blur):
        return 0
    reach = math.ceil(_MOST_SIGMAS * pixels.augment.sigma[1])
    return min(max(1, min(pixels.shape[1:]) // 20), reach)


def draw_count(pixels: Pixels) -> int:
    """How many floats one image draws: its `Params`, and then any blur's taps."""
    radius = blur_radius(pixels)
    return len(Params._fields) + (radius + 1 if radius else 0)


def gaussian_taps(sigmas: Floats, is_blurred: Flags, radius: int) -> Floats:
    """Each image's weights from the centre outwards, as `[images, radius + 1]`."""
    with np.errstate(over="ignore"):
        taps: Floats = np.exp(-0.5 * (np.arange(radius + 1) / sigmas[:, None]) ** 2)
    taps[~is_blurred, 1:] = 0
    taps[taps < _LEAST_TAP] = 0
    taps /= 2 * taps.sum(axis=1, keepdims=True) - 1
    return taps


def filtered(at: Callable[[int], Any], taps: Sequence[Any]) -> Any:
    """One pass of the blur. `at` gives the levels at an offset along its direction."""
    total = at(0) * taps[0]
    for offset in range(1, len(taps)):
        total = total + (at(-offset) + at(offset)) * taps[offset]
    return total
