"""The arithmetic of Gaussian blur, written once for torch tensors and for vector code.

With `blur`, each image's draws go on after its `Params` with `radius + 1` taps, from the centre
outwards. A kernel filters the output's channels across and then down, with edges reflected about
the last pixel. An image that is not blurred has the taps 1, 0, 0 ..., which change no bit.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays import Flags, Floats
from .._pixels import Pixels
from .augmenting import Params

# No float32 level shows a tap this small, or this many sigmas out. Tiny floats are slow, too.
_LEAST_TAP, _MOST_SIGMAS = 1e-9, 6


def blur_radius(pixels: Pixels) -> int:
    """SimCLR's window is a tenth of the side: 23 pixels at 224. This is 0 without blur."""
    if not (pixels.augment and pixels.augment.blur):
        return 0
    reach = math.ceil(_MOST_SIGMAS * pixels.augment.sigma[1])
    return min(max(1, min(pixels.shape[1:]) // 20), reach)


def draw_count(pixels: Pixels) -> int:
    """The floats in one image's draws."""
    radius = blur_radius(pixels)
    return len(Params._fields) + (radius and radius + 1)


def gaussian_taps(sigmas: Floats, is_blurred: Flags, radius: int) -> Floats:
    """As `[images, radius + 1]`."""
    with np.errstate(over="ignore"):
        taps: Floats = np.exp(-0.5 * (np.arange(radius + 1) / sigmas[:, None]) ** 2)
    taps[:, 1:] *= is_blurred[:, None] & (taps[:, 1:] >= _LEAST_TAP)
    taps /= 2 * taps.sum(axis=1, keepdims=True) - 1
    return taps


def filtered(at: Callable[[int], Any], taps: Sequence[Any]) -> Any:
    """One pass. `at` gives the levels at an offset along its direction."""
    total = at(0) * taps[0]
    for offset in range(1, len(taps)):
        total = total + (at(-offset) + at(offset)) * taps[offset]
    return total
