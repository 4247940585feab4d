"""Packing and unpacking as vector code in 16-bit lanes, step by step as in `_images/packed.py`."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

from ..._compiler import F32, I16, I32, U8, Function, Value, clamp, maximum, minimum
from ..._images.packed import (
    CHROMA_STEPS,
    LUMA_BLOCK_WIDTH,
    LUMA_STEPS,
    RECIPROCAL_BITS,
    TILE,
    Band,
    Chroma,
    padded,
)

_LANES = 32


def unpack_lines(
    code: Function, row: Value, out: Value, height: int, width: int, first: Value, last: Value
) -> None:
    """Writes at least the lines from `first` to `last` of the `[3, height, width]` at `out`."""
    band = Band.of(width)
    whole_bands, rest = divmod(height, TILE)

    def unpack_band(number: Value, lines: int) -> None:
        source = row + number * band.end
        target = out + number * (TILE * width)
        for x, columns in code.strips(width, _LANES):
            # A band has 6 bytes for each column. Prefetch this strip's share of the next band.
            for line in range(3):
                (source + x * 6 + (band.end + 64 * line)).prefetch()
            for line, color in enumerate(_unpacked(source, band, x, padded(columns), lines)):
                for plane, levels in enumerate(color):
                    bytes_ = _picked(clamp(levels, 0, 255).to(U8), range(columns))
                    (target + x + (plane * height + line) * width).store(bytes_)

    if whole_bands:
        start, end = (minimum(line // TILE, whole_bands - 1) for line in (first, last))
        with code.each(end - start + 1) as offset:
            unpack_band(start + offset, TILE)
    if rest:
        unpack_band(row.like(whole_bands), rest)


def _unpacked(source: Value, band: Band, x: Value, lanes: int, lines: int) -> list[list[Value]]:
    """Red, green and blue for each line of a band, in a strip from column `x` on."""

    def field(start: int, columns_each: int) -> Value:
        return (source + x // columns_each + start).load(U8, lanes // columns_each).to(I16)

    def chroma_fields(at: Chroma) -> tuple[Value, Value, Value]:
        low, span = (_spread(field(start, TILE) * 2, lanes // 2) for start in (at.low, at.span))
        return field(at.codes, 2), low, span

    low = _spread(field(band.luma_low, LUMA_BLOCK_WIDTH), lanes)
    span = _spread(field(band.luma_span, LUMA_BLOCK_WIDTH), lanes)
    chromas = [chroma_fields(band.red), chroma_fields(band.blue)]
    colors = []
    for pair in range((lines + 1) // 2):
        red, blue = (
            _spread(_levels(codes >> 2 * pair & 3, ends[0], ends[1], CHROMA_STEPS), lanes)
            for codes, *ends in chromas
        )
        both = field(pair * band.width, 1)
        for codes in (both & 15, both >> 4):
            green = _levels(codes, low, span, LUMA_STEPS) - (((red + blue) >> 2) - 128)
            colors.append([green + (red - 256), green, green + (blue - 256)])
    return colors[:lines]


@lru_cache(maxsize=16)
def compile_packer(height: int, width: int) -> Callable[..., int]:
    """Takes the addresses of a `[3, height, width]` of whole tiles, and of its packed row."""
    code = Function(arguments=2)
    band = Band.of(width)
    image, row = code.arguments
    with code.each(height // TILE) as number:
        for x, lanes in code.strips(width, _LANES):
            source = image + number * (TILE * width) + x
            planes = [source + plane * height * width for plane in range(3)]
            red, green, blue = (_band_lines(plane, width, lanes) for plane in planes)
            _pack_strip(row + number * band.end, band, x, lanes, red, green, blue)
    return code.compile(row)


def _band_lines(start: Value, width: int, lanes: int) -> list[Value]:
    return [(start + y * width).load(U8, lanes).to(I16) for y in range(TILE)]


def _pack_strip(target: Value, band: Band, x: Value, lanes: int, *color: Sequence[Value]) -> None:
    def store(start: int, columns_each: int, values: Value) -> None:
        (target + x // columns_each + start).store(values.to(U8))

    red, green, blue = color
    chromas = []
    for levels, at in ((red, band.red), (blue, band.blue)):
        values = []
        for y in range(0, TILE, 2):
            tall = levels[y] + levels[y + 1] - green[y] - green[y + 1]
            left, right = (_picked(tall, range(side, lanes, 2)) for side in range(2))
            values.append((left + right + (4 * 256 + 2)) >> 2)
        least, most = _extremes(values, TILE // 2)
        inset = (most - least) >> 3
        low = (least + inset) >> 1
        span = (most - inset - low * 2 + 1) >> 1
        codes = _codes(values, low * 2, span * 2, CHROMA_STEPS)
        store(at.codes, 2, codes[0] | codes[1] * 4 | codes[2] * 16 | codes[3] * 64)
        store(at.low, TILE, low)
        store(at.span, TILE, span)
        ends = [_spread(end * 2, lanes // 2) for end in (low, span)]
        chromas.append([_levels(line, ends[0], ends[1], CHROMA_STEPS) for line in codes])

    lumas = []
    for y in range(TILE):
        both = _spread(chromas[0][y // 2] + chromas[1][y // 2], lanes)
        mean = (red[y] + green[y] + blue[y] + 1026 - both) // 3
        lumas.append(clamp(mean + (both >> 2) - 299, 0, 255))
    low, most = _extremes(lumas, LUMA_BLOCK_WIDTH)
    codes = _codes(lumas, low, most - low, LUMA_STEPS)
    for pair in range(TILE // 2):
        store(pair * band.width, 1, codes[2 * pair] | codes[2 * pair + 1] * 16)
    store(band.luma_low, LUMA_BLOCK_WIDTH, low)
    store(band.luma_span, LUMA_BLOCK_WIDTH, most - low)


def _picked(values: Value, lanes: Sequence[int]) -> Value:
    return values.shuffle(values, lanes)


def _spread(by_block: Value, lanes: int) -> Value:
    """Repeats each block's value for all of its columns."""
    return _picked(by_block, [lane * (by_block.lanes or 1) // lanes for lane in range(lanes)])


def _extremes(lines: Sequence[Value], block_width: int) -> tuple[Value, Value]:
    def of_blocks(choose: Callable[[Value, Value], Value]) -> Value:
        columns = reduce(choose, lines)
        places = (range(at, columns.lanes or 1, block_width) for at in range(block_width))
        return reduce(choose, (_picked(columns, lanes) for lanes in places))

    return of_blocks(minimum), of_blocks(maximum)


def _codes(lines: Sequence[Value], low: Value, span: Value, steps: int) -> list[Value]:
    # CPUs have no vector division of integers. That of floats is exact for numbers this small.
    divisor = maximum(span, 1).to(I32).to(F32)
    reciprocal = (divisor.like(float(steps << RECIPROCAL_BITS)) / divisor).to(I32).to(I16)
    low, span, reciprocal = (_spread(v, lines[0].lanes or 1) for v in (low, span, reciprocal))
    half = 1 << RECIPROCAL_BITS - 1
    return [(clamp(line - low, 0, span) * reciprocal + half) >> RECIPROCAL_BITS for line in lines]


def _levels(codes: Value, low: Value, span: Value, steps: int) -> Value:
    return low + (codes * span + steps // 2) // steps
