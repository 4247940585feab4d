# mypy: disable-error-code="untyped-decorator"
"""Packed rows in Triton. _images/packed.py gives the format, and the names that are used here.

Pixels are unpacked in registers, as they are needed, so no unpacked row ever exists.
"""

import triton
import triton.language as tl

from .code import gray_level, kernel, write_pixels


@triton.jit
def _read(at: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    return tl.load(at.to(tl.pointer_type(KIND))).to(tl.uint32)


@triton.jit
def _chroma(
    fields: tl.tensor, pair: tl.tensor, quad: tl.tensor, within: tl.tensor, TILES: tl.constexpr
) -> tl.tensor:
    code = _read(fields + 2 * quad, tl.uint16) >> (within // 2 * 8 + 2 * pair) & 3
    low = _read(fields + 4 * TILES + quad // 2, tl.uint8)
    span = _read(fields + 5 * TILES + quad // 2, tl.uint8)
    return (2 * low + (2 * code * span + 1) // 3).to(tl.int32) - 256


@triton.jit
def _clipped(level: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(level, 0), 255)


@triton.jit
def unpacked(row: tl.tensor, y: tl.tensor, quad: tl.tensor, within: tl.tensor, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    """Red, green and blue at column `4 * quad + within`. A quad's pixels share all their loads."""
    tiles: tl.constexpr = (WIDTH + 7) // 8
    band = row + (y >> 3) * (48 * tiles)
    pair = y >> 1 & 3
    codes = _read(band + pair * (8 * tiles) + 4 * quad, tl.uint32)
    code = codes >> (8 * within + 4 * (y & 1)) & 15
    low = _read(band + 32 * tiles + quad, tl.uint8)
    span = _read(band + 34 * tiles + quad, tl.uint8)
    u = _chroma(band + 36 * tiles, pair, quad, within, tiles)
    v = _chroma(band + 42 * tiles, pair, quad, within, tiles)
    green = (low + (code * span + 7) // 15).to(tl.int32) - ((u + v) >> 2)
    return _clipped(green + u), _clipped(green), _clipped(green + v)


@kernel
def unpack_images(
    out: tl.tensor,
    addresses: tl.tensor,
    first: tl.int64,
    AREA: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    REVERSED: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    DIVISOR: tl.constexpr,
    MEAN: tl.constexpr,
    STD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each program writes all channels of `BLOCK` quads, which are 4 pixels of a line each."""
    across: tl.constexpr = (WIDTH + 3) // 4
    quads: tl.constexpr = AREA // WIDTH * across
    blocks: tl.constexpr = (quads + BLOCK - 1) // BLOCK
    image = (tl.program_id(0) // blocks).to(tl.int64)
    row = tl.load(addresses + first + image).to(tl.pointer_type(tl.uint8))
    index = (tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK))[:, None]
    # Lanes past the image's end read its last line.
    y = tl.minimum(index, quads - 1) // across
    quad = index % across
    within = tl.arange(0, 4)[None, :]
    red, green, blue = unpacked(row, y, quad, within, WIDTH)
    if CHANNELS == 1:
        red = gray_level(red, green, blue)

    pixel = y * WIDTH + 4 * quad + within
    inside = (index < quads) & (4 * quad + within < WIDTH)
    out += image * (AREA * CHANNELS)
    if REVERSED:
        red, blue = blue, red
    write_pixels(
        out, pixel, inside, red, green, blue, AREA, CHANNELS, CHANNELS_LAST, DIVISOR, MEAN, STD
    )
