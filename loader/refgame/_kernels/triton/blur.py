# mypy: disable-error-code="untyped-decorator"
"""The Triton kernel for one pass of Gaussian blur. It follows `augmenting.filtered`."""

import triton
import triton.language as tl

from ..augmenting import Params
from .code import finish, kernel, product

PARAMS = tl.constexpr(len(Params._fields))


@triton.jit
def _reflected(place: tl.tensor, LENGTH: tl.constexpr) -> tl.tensor:
    return tl.minimum(tl.abs(place), 2 * (LENGTH - 1) - place)


@kernel
def blur_images(
    out: tl.tensor,
    planes: tl.tensor,
    first: tl.int64,
    draws: tl.tensor,
    DRAWS: tl.constexpr,
    AREA: tl.constexpr,
    LENGTH: tl.constexpr,
    STRIDE: tl.constexpr,
    CHANNELS: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    DIVISOR: tl.constexpr,
    MEAN: tl.constexpr,
    STD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program filters a block of one plane, along `LENGTH` pixels that are `STRIDE` apart."""
    blocks: tl.constexpr = (AREA + BLOCK - 1) // BLOCK
    plane = tl.program_id(0) // blocks
    image = (plane // CHANNELS).to(tl.int64)
    channel = plane % CHANNELS
    pixel = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    inside = pixel < AREA
    place = pixel // STRIDE % LENGTH
    line = planes + plane.to(tl.int64) * AREA + (pixel - place * STRIDE)
    draws += (first + image) * DRAWS

    total = product(tl.load(line + place * STRIDE, inside, 0.0), tl.load(draws + PARAMS))
    offset = tl.full([], 1, tl.int32)
    tap = tl.load(draws + PARAMS + 1)
    # Taps shrink outwards, so the loop can stop at the first 0. An unblurred image is just copied.
    while tap > 0.0:
        before = tl.load(line + _reflected(place - offset, LENGTH) * STRIDE, inside, 0.0)
        after = tl.load(line + _reflected(place + offset, LENGTH) * STRIDE, inside, 0.0)
        total += product(before + after, tap)
        offset += 1
        tap = tl.load(draws + PARAMS + offset, PARAMS + offset < DRAWS, 0.0)

    offsets = pixel * CHANNELS + channel if CHANNELS_LAST else channel * AREA + pixel
    values = finish(total, channel, out, DIVISOR, MEAN, STD)
    tl.store(out + image * (AREA * CHANNELS) + offsets, values, inside)
