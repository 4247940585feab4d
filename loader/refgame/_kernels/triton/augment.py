# mypy: disable-error-code="untyped-decorator"
"""The Triton kernel for augmented images. It follows `augmenting.py` step by step.

Several programs may share an image, and take its blocks of pixels in turn. Contrast needs the mean
of the whole crop first. Each program works that out for itself, which saves a second launch.

`draws + n` is field n of the image's `Params`: 0 to 3 place the samples, 4 to 7 are the crop's
edges, and 8 to 12 are brightness, contrast, saturation, hue and grey.
"""

import triton
import triton.language as tl

from .code import kernel, product, row_at, write_pixels
from .packed import unpacked


@triton.jit
def _clamp(value: tl.tensor, least: tl.tensor, most: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, least), most)


@triton.jit
def _luma(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tensor:
    return product(red, 0.299) + product(green, 0.587) + product(blue, 0.114)


@triton.jit
def _between(start: tl.tensor, end: tl.tensor, weight: tl.tensor) -> tl.tensor:
    return start + product(end - start, weight)


@triton.jit
def _blend(start: tl.tensor, level: tl.tensor, factor: tl.tensor) -> tl.tensor:
    return _clamp(_between(start, level, factor), 0.0, 255.0)


@triton.jit
def _brightened(levels: tl.tensor, brightness: tl.tensor) -> tl.tensor:
    return _clamp(product(levels.to(tl.float32), brightness), 0.0, 255.0)


@triton.jit
def _position(index: tl.tensor, line: tl.tensor, bounds: tl.tensor):  # type: ignore[no-untyped-def]
    """`line` points at an origin and a step, and `bounds` at the crop's first and last pixel."""
    last = tl.load(bounds + 1)
    exact = product(index.to(tl.float32), tl.load(line + 1)) + tl.load(line)
    exact = _clamp(exact, tl.load(bounds), last)
    before = tl.floor(exact)
    return before.to(tl.int32), tl.minimum(before + 1.0, last).to(tl.int32), exact - before


@triton.jit
def _stored(  # type: ignore[no-untyped-def]
    row: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    AREA: tl.constexpr,
    WIDTH: tl.constexpr,
    PACKED: tl.constexpr,
):
    """The stored red, green and blue at these pixels, as floats."""
    if PACKED:
        red, green, blue = unpacked(row, y, x >> 2, x & 3, WIDTH)
    else:
        at = row + y * WIDTH + x
        red, green, blue = tl.load(at), tl.load(at + AREA), tl.load(at + 2 * AREA)
    return red.to(tl.float32), green.to(tl.float32), blue.to(tl.float32)


@triton.jit
def _along_line(  # type: ignore[no-untyped-def]
    row: tl.tensor,
    y: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    across: tl.tensor,
    AREA: tl.constexpr,
    WIDTH: tl.constexpr,
    PACKED: tl.constexpr,
):
    """The colour between two neighbouring pixels of stored line `y`."""
    red, green, blue = _stored(row, y, left, AREA, WIDTH, PACKED)
    to_red, to_green, to_blue = _stored(row, y, right, AREA, WIDTH, PACKED)
    red, green = _between(red, to_red, across), _between(green, to_green, across)
    return red, green, _between(blue, to_blue, across)


@triton.jit
def _hue_channel(most: tl.tensor, chroma: tl.tensor, angle: tl.tensor) -> tl.tensor:
    angle = angle - product(tl.floor(product(angle, 1 / 6)), 6.0)
    return most - product(chroma, _clamp(tl.minimum(angle, 4.0 - angle), 0.0, 1.0))


@triton.jit
def _mean_luma(
    row: tl.tensor,
    draws: tl.tensor,
    AREA: tl.constexpr,
    WIDTH: tl.constexpr,
    PACKED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The crop's brightness, which contrast scales about."""
    left, right = tl.load(draws + 4), tl.load(draws + 5)
    top, bottom = tl.load(draws + 6), tl.load(draws + 7)
    brightness = tl.load(draws + 8)
    total = tl.zeros([BLOCK], tl.int32)
    block = top.to(tl.int32) * WIDTH // BLOCK
    while block * BLOCK < (bottom.to(tl.int32) + 1) * WIDTH:
        pixel = block * BLOCK + tl.arange(0, BLOCK)
        x, y = (pixel % WIDTH).to(tl.float32), (pixel // WIDTH).to(tl.float32)
        inside = (x >= left) & (x <= right) & (y >= top) & (y <= bottom)
        if PACKED:
            line = tl.minimum(pixel, AREA - 1) // WIDTH
            red, green, blue = _stored(row, line, pixel % WIDTH, AREA, WIDTH, PACKED)
        else:
            # Masking these by the crop would make them load a byte at a time.
            red = tl.load(row + pixel, pixel < AREA, 0)
            green = tl.load(row + AREA + pixel, pixel < AREA, 0)
            blue = tl.load(row + 2 * AREA + pixel, pixel < AREA, 0)
        red, green = _brightened(red, brightness), _brightened(green, brightness)
        blue = _brightened(blue, brightness)
        total += tl.where(inside, tl.floor(_luma(red, green, blue) + 0.5).to(tl.int32), 0)
        block += 1
    count = product(bottom - top + 1.0, right - left + 1.0)
    return tl.div_rn(tl.sum(total.to(tl.int64)).to(tl.float32), count)


@kernel
def augment_images(
    out: tl.tensor,
    addresses: tl.tensor,
    first: tl.int64,
    draws: tl.tensor,
    DRAWS: tl.constexpr,
    AREA: tl.constexpr,
    WIDTH: tl.constexpr,
    STORED_AREA: tl.constexpr,
    STORED_WIDTH: tl.constexpr,
    PACKED: tl.constexpr,
    CHANNELS: tl.constexpr,
    REVERSED: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    BRIGHTNESS: tl.constexpr,
    CONTRAST: tl.constexpr,
    SATURATION: tl.constexpr,
    HUE: tl.constexpr,
    GRAY: tl.constexpr,
    DIVISOR: tl.constexpr,
    MEAN: tl.constexpr,
    STD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    image = tl.program_id(0).to(tl.int64)
    row = row_at(tl.load(addresses + first + image), 16 if PACKED else 3 * STORED_AREA)
    draws += (first + image) * DRAWS
    out += image * (AREA * CHANNELS)
    if CONTRAST:
        mean = _mean_luma(row, draws, STORED_AREA, STORED_WIDTH, PACKED, BLOCK)

    block = tl.program_id(1)
    while block * BLOCK < AREA:
        pixel = block * BLOCK + tl.arange(0, BLOCK)
        block += tl.num_programs(1)
        # Positions are clamped to the crop, so even lanes past the image's end read safely.
        left, right, across = _position(pixel % WIDTH, draws, draws + 4)
        above, below, down = _position(pixel // WIDTH, draws + 2, draws + 6)
        red, green, blue = _along_line(
            row, above, left, right, across, STORED_AREA, STORED_WIDTH, PACKED
        )
        to_red, to_green, to_blue = _along_line(
            row, below, left, right, across, STORED_AREA, STORED_WIDTH, PACKED
        )
        red, green = _between(red, to_red, down), _between(green, to_green, down)
        blue = _between(blue, to_blue, down)

        if BRIGHTNESS:
            factor = tl.load(draws + 8)
            red, green = _brightened(red, factor), _brightened(green, factor)
            blue = _brightened(blue, factor)
        if CONTRAST:
            factor = tl.load(draws + 9)
            red, green = _blend(mean, red, factor), _blend(mean, green, factor)
            blue = _blend(mean, blue, factor)
        if SATURATION:
            gray = _luma(red, green, blue)
            factor = tl.load(draws + 10)
            red, green = _blend(gray, red, factor), _blend(gray, green, factor)
            blue = _blend(gray, blue, factor)
        if HUE:
            most = tl.maximum(tl.maximum(red, green), blue)
            chroma = most - tl.minimum(tl.minimum(red, green), blue)
            near_blue = red - green + product(chroma, 4.0)
            near_green = blue - red + product(chroma, 2.0)
            hue = tl.where(most > red, tl.where(most > green, near_blue, near_green), green - blue)
            hue = tl.div_rn(hue, _clamp(chroma, 1e-6, 255.0))
            hue += tl.load(draws + 11)
            red = _hue_channel(most, chroma, hue + 5.0)
            green = _hue_channel(most, chroma, hue + 3.0)
            blue = _hue_channel(most, chroma, hue + 1.0)
        if GRAY:
            gray = _luma(red, green, blue)
            is_gray = tl.load(draws + 12) > 0.0
            red = _clamp(tl.where(is_gray, gray, red), 0.0, 255.0)
            green = _clamp(tl.where(is_gray, gray, green), 0.0, 255.0)
            blue = _clamp(tl.where(is_gray, gray, blue), 0.0, 255.0)

        if CHANNELS == 1:
            red = _luma(red, green, blue)
        if REVERSED:
            red, blue = blue, red
        inside = pixel < AREA
        write_pixels(
            out, pixel, inside, red, green, blue, AREA, CHANNELS, CHANNELS_LAST, DIVISOR, MEAN, STD
        )
