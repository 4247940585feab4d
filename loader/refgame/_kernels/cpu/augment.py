"""The CPU kernel's code for one augmented image: crop and resize, recolour, and blur.

Whatever lies between these steps is kept in the thread's *room*, scratch memory that is small
enough to stay in the core's cache.
"""

import math
from collections.abc import Callable, Iterator
from typing import cast

from ... import _compiler as compiler
from ..._augment import Augment
from ..._compiler import F32, I32, I64, U8, Function, Value
from ..._pixels import Pixels, row_format
from .. import augmenting
from ..augmenting import Color, Params, between, blur_radius, filtered, position

Strips = Iterator[tuple[Value, Value, list[Value]]]
"""Each strip's line and first column, and its levels in each channel."""
_Reader = Callable[[Value], tuple[Value, Value]]
"""From a line's address to the levels of some columns, and of the columns after them."""

CACHE_LINE = 64
_WORD = 4  # The bytes of a float32 or an int32.
_LANES = 8
_BLUR_LANES = 16
# With AVX2, one read of 16 stored bytes, a window, serves 4 output columns.
_WINDOW = 16
_LANES_PER_WINDOW = 4
# In a shuffle's order, a set top bit gives a zero. This widens each picked byte to a word.
_THREE_ZEROS = 0x80808000
_LINES_AHEAD = 4
_LANES_OF_A_SUM = 32


def load_params(draws: Value) -> Params:
    return Params(*((draws + _WORD * at).load(F32) for at in range(len(Params._fields))))


def augmented_strips(
    code: Function, pixels: Pixels, row: Value, draws: Value, room: Value, lanes: int
) -> Strips:
    """Loops over the output, and gives its levels after all steps but the blur."""
    augment = cast(Augment, pixels.augment)
    _, stored_height, stored_width = row_format(pixels).shape
    planes = [row + plane * stored_height * stored_width for plane in range(3)]
    params = load_params(draws)
    mean = _mean_luma(code, planes, stored_width, params) if augment.contrast else None
    for y, x, levels in resampled_strips(code, pixels, planes, params, room, lanes):
        color = augmenting.recolor(compiler, cast(Color, levels), params, mean, augment)
        yield y, x, augmenting.output_channels(color, pixels)


def _mean_luma(code: Function, planes: list[Value], stored_width: int, params: Params) -> Value:
    """The crop's brightness, which contrast scales about."""
    total = code.variable(0)
    height = params.bottom - params.top + 1.0
    with code.each(height.to(I64)) as y:
        line = (y + params.top.to(I64)) * stored_width
        for start, lanes in code.strips(stored_width, _LANES_OF_A_SUM):
            levels = [(plane + line + start).load(U8, lanes).to(I32).to(F32) for plane in planes]
            counted = augmenting.counted_luma(compiler, cast(Color, levels), params)
            columns = start.to(F32).spread(lanes) + range(lanes)
            outside = (columns > params.right) | (params.left > columns)
            total.store(
                total.load(I64) + compiler.where(outside, 0.0, counted).to(I32).sum().to(I64)
            )
    area: Value = height * (params.right - params.left + 1.0)
    return total.load(I64).to(F32) / area


def resample_room(pixels: Pixels) -> int:
    """Bytes for the three arrays of a `_ColumnTable`, and for two resized lines of three planes."""
    return 9 * _pitch(pixels) if pixels.augment else 0


def resampled_strips(
    code: Function, pixels: Pixels, planes: list[Value], params: Params, room: Value, lanes: int
) -> Strips:
    """Loops over the output, with a cropped and resized strip of each of these stored planes.

    An output line is a blend of two stored lines. Each of those is resized across only once, and
    kept in the room: even lines in one place, and odd lines in another.
    """
    _, height, width = pixels.shape
    pitch = _pitch(pixels)
    table = _ColumnTable(code, pixels, params, room)

    def kept(line: Value) -> list[Value]:
        start = room + (line & 1) * (3 * pitch)
        return [start + (3 + plane) * pitch for plane in range(len(planes))]

    newest = code.variable(-1)
    with code.each(height) as y:
        exact, down = position(
            compiler, y.to(F32), params.y_origin, params.y_step, params.top, params.bottom
        )
        above = exact.to(I64)
        below = compiler.minimum(above + 1, params.bottom.to(I64))
        with code.each(2) as offset:
            line = compiler.minimum(above + offset, below)
            with code.when(line > newest.load(I64)):
                table.resize_line(planes, line, kept(line))
                newest.store(line)
        pairs = list(zip(kept(above), kept(below), strict=True))
        for x, count in code.strips(width, lanes):
            ends = ([(end + x * _WORD).load(F32, count) for end in pair] for pair in pairs)
            yield y, x, [between(upper, lower, down) for upper, lower in ends]


def _pitch(pixels: Pixels) -> int:
    """The bytes of one output line of floats, rounded up to whole cache lines."""
    return math.ceil(pixels.shape[2] * _WORD / CACHE_LINE) * CACHE_LINE


class _ColumnTable:
    """Resizes lines across. What all of an image's lines share is worked out once.

    That is, for each output column: where to start reading the stored line, where its left pixel
    lies in what is read, and how much the right pixel weighs.

    Columns past the output's end repeat the crop's last, so that every strip is whole.
    """

    def __init__(self, code: Function, pixels: Pixels, params: Params, room: Value) -> None:
        self._code = code
        self._columns = _pitch(pixels) // _WORD
        self._stored_width = row_format(pixels).width
        self._starts, self._places, self._weights = (room + n * _pitch(pixels) for n in range(3))
        # 4 columns fit a window if the line shrinks at most fourfold. In lines of over 4,096
        # pixels, float32's rounding could push one of them out.
        is_narrow = _WINDOW <= self._stored_width <= min(4 * pixels.shape[2], 4096)
        self._has_windows = is_narrow and compiler.can_pick()
        with code.each(self._columns, _LANES) as x:
            columns = x.to(F32).spread(_LANES) + range(_LANES)
            left, across = position(
                compiler, columns, params.x_origin, params.x_step, params.left, params.right
            )
            starts = self._read_starts(left)
            (self._starts + x * _WORD).store(starts.to(I32))
            places = (left - starts).to(I32)
            # A window's reader wants a shuffle's order, and a word's reader a shift in bits.
            places = places | _THREE_ZEROS if self._has_windows else places * 8
            (self._places + x * _WORD).store(places)
            (self._weights + x * _WORD).store(across)

    def resize_line(self, planes: list[Value], line: Value, targets: list[Value]) -> None:
        code = self._code
        width = self._stored_width
        sources = [plane + line * width for plane in planes]
        with code.each(self._columns * _WORD, _LANES * _WORD) as at:
            read = self._window_reader(at) if self._has_windows else self._word_reader(at)
            across = (self._weights + at).load(F32, _LANES)
            ahead = (self._starts + at).load(I32).to(I64) + _LINES_AHEAD * width
            for source, target in zip(sources, targets, strict=True):
                (source + ahead).prefetch()
                (target + at).store(between(*read(source), across))

    def _read_starts(self, columns: Value) -> Value:
        """A read starts early at a line's end, so that it stays inside the row."""
        if not self._has_windows:
            return compiler.minimum(columns, float(self._stored_width - _WORD))
        # A flip reverses the columns, so either end of a window may be the lowest.
        firsts = [lane - lane % _LANES_PER_WINDOW for lane in range(_LANES)]
        ends = (
            columns.shuffle(columns, [first + end for first in firsts])
            for end in (0, _LANES_PER_WINDOW - 1)
        )
        return compiler.minimum(compiler.minimum(*ends), float(self._stored_width - _WINDOW))

    def _word_reader(self, at: Value) -> _Reader:
        """One 4-byte read gives a pixel and the next."""
        offsets, shift = ((table + at).load(I32, _LANES) for table in (self._starts, self._places))

        def read(line: Value) -> tuple[Value, Value]:
            words = line.gather(offsets) >> shift
            return (words & 255).to(F32), ((words >> 8) & 255).to(F32)

        return read

    def _window_reader(self, at: Value) -> _Reader:
        """One 16-byte read serves 4 columns, which is faster than a read for each."""
        lanes = range(0, _LANES, _LANES_PER_WINDOW)
        starts = [(self._starts + at + lane * _WORD).load(I32).to(I64) for lane in lanes]
        here = (self._places + at).load(I32, _LANES)
        # A line's last pixel has no next one. Its weight is 0, so any byte will do.
        following = here + 1

        def read(line: Value) -> tuple[Value, Value]:
            first, second = ((line + start).load(U8, _WINDOW) for start in starts)
            windows = first.shuffle(second, range(2 * _WINDOW))
            return windows.pick(here).to(F32), windows.pick(following).to(F32)

        return read


def blur_room(pixels: Pixels) -> int:
    """Bytes for each plane with side margins, and for a spare with margins above and below."""
    channels, height, width = pixels.shape
    margins = 2 * blur_radius(pixels)
    floats = channels * height * (width + margins) + (height + margins) * width
    return _WORD * floats if margins else 0


def blurred_strips(
    code: Function, pixels: Pixels, strips: Strips, draws: Value, room: Value, out_lanes: int
) -> Strips:
    """Writes the strips to the room, blurs the image there, and loops over the result."""
    channels, height, width = pixels.shape
    radius = blur_radius(pixels)
    pitch = _WORD * (width + 2 * radius)
    planes = [room + plane * height * pitch + _WORD * radius for plane in range(channels)]
    for y, x, levels in strips:
        for plane, level in zip(planes, levels, strict=True):
            (plane + y * pitch + x * _WORD).store(level)

    taps = [(draws + _WORD * (len(Params._fields) + at)).load(F32) for at in range(radius + 1)]
    # An image that drew no blur has only a centre tap.
    with code.when(taps[1] > 0.0), code.each(channels) as channel:
        plane = planes[0] + channel * (height * pitch)
        spare = room + channels * height * pitch
        _blur_plane(code, plane, pitch, spare, (height, width), taps)

    with code.each(height) as y:
        for x, lanes in code.strips(width, out_lanes):
            yield y, x, [(plane + y * pitch + x * _WORD).load(F32, lanes) for plane in planes]


def _blur_plane(
    code: Function, plane: Value, pitch: int, spare: Value, size: tuple[int, int], taps: list[Value]
) -> None:
    """Blurs across into the spare plane, and then down from there back into `plane`."""
    height, width = size
    radius = len(taps) - 1
    spare_pitch = _WORD * width
    spare += radius * spare_pitch

    def reflect(first: Value, step: int, length: int, lanes: int | None) -> None:
        """Fills both margins with a mirror image of the edge."""
        with code.each(radius) as offset:
            away = (offset + 1) * step
            (first - away).store((first + away).load(F32, lanes))
            last = first + (length - 1) * step
            (last + away).store((last - away).load(F32, lanes))

    def one_pass(source: Value, source_pitch: int, step: int, out: Value, out_pitch: int) -> None:
        with code.each(height) as y:
            for x, lanes in code.strips(width, 2 * _BLUR_LANES):
                read = _reader(source + y * source_pitch + x * _WORD, step, lanes)
                (out + y * out_pitch + x * _WORD).store(filtered(read, taps))

    with code.each(height) as y:
        reflect(plane + y * pitch, _WORD, width, None)
    one_pass(plane, pitch, _WORD, spare, spare_pitch)
    for x, lanes in code.strips(width, _BLUR_LANES):
        reflect(spare + x * _WORD, spare_pitch, height, lanes)
    one_pass(spare, spare_pitch, spare_pitch, plane, pitch)


def _reader(centre: Value, step: int, lanes: int) -> Callable[[int], Value]:
    return lambda offset: (centre + offset * step).load(F32, lanes)
