"""The antialiased resize as machine code, from interleaved pixels into a row's planes.

It gives the bytes of torch's `interpolate(..., antialias=True)` on uint8: the same 16-bit weights,
first across and then down, with whole levels in between. Sizes are arguments, and the code works
out its own weights, so a new size costs no compiling and no time with the GIL.

A filter is fast where it adds up whole vectors. So a *pass* takes a band of lines, turns it on its
side, and filters it. What it writes is still on its side, and a second pass turns it upright again.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._arrays import Bytes
from .._compiler import (
    F64,
    I16,
    I32,
    I64,
    U8,
    Function,
    Value,
    clamp,
    dot_pairs,
    maximum,
    minimum,
    where,
)

Number = TypeVar("Number", int, Value)
# How far a filter reads to each side, in pixels of the smaller image.
_SUPPORT = {"antialias": 1, "bicubic": 2}
_LANES = 32
_CACHE_LINE = 64
_MOST_BITS = 22
# A table has an entry for each new pixel: its first old pixel, its number of pairs of weights, and
# those weights. These are the offsets of the last two, in bytes.
_PAIRS = 8
_WEIGHTS = 16


class Axis(NamedTuple, Generic[Number]):
    """`length` pixels become `resized`, of which `shown` are written, from `start` on."""

    length: Number
    resized: Number
    start: Number
    shown: Number


class _Job(NamedTuple):
    """What differs between pictures of one shape. A step is in bytes."""

    picture: Value
    picture_line_step: Value
    planes: Value
    plane_step: Value
    line_step: Value
    memory: Value


class _Pass(NamedTuple):
    """Resizes each line of some planes, and writes it as a column.

    The target gets a plane for each of the source's planes or interleaved channels, or `copies` of
    the only one.
    """

    source: Value
    source_plane_step: Value
    source_line_step: Value
    pixel_step: Value
    target: Value
    target_plane_step: Value
    target_line_step: Value
    planes: Value
    lines: Value
    channels: Value
    copies: Value


class _Room(NamedTuple, Generic[Number]):
    """Where each part of a pass's working memory starts."""

    tile: Number
    turned: Number
    """A band on its side: one vector for each byte of a line."""
    totals: Number
    table: Number
    end: Number


class _Table(NamedTuple):
    """Weights, as multiples of `2**-bits`. In all, they read `span` pixels from `first` on."""

    address: Value
    entry_bytes: Value
    bits: Value
    first: Value
    span: Value


class Resize:
    """The kernel for pictures of one shape. Several threads may call it at once.

    Example:
        down, across = Axis(375, 256, 0, 256), Axis(500, 341, 42, 256)
        resize = Resize(compile_resize("bicubic"), "bicubic", down, across, channels=3)
        resize(picture, planes)  # From [375, 500, 3] to [3, 256, 256].
    """

    def __init__(
        self,
        code: Callable[..., int],
        resample: str,
        down: Axis[int],
        across: Axis[int],
        channels: int,
    ) -> None:
        self._code = code
        self._shape = struct.pack(f"{_SHAPE_NUMBERS}q", channels, *down, *across)
        room = max(_room(resample, across, channels, 0).end, _room(resample, down, 1, 0).end)
        self._memory_bytes = channels * across.shown * down.length + _LANES + room

    def __call__(self, picture: Bytes, planes: Bytes) -> None:
        if not picture[0].flags.c_contiguous:
            picture = np.ascontiguousarray(picture)
        memory = np.empty(self._memory_bytes, np.uint8)
        source = (picture.ctypes.data, picture.strides[0])
        target = (planes.ctypes.data, *planes.strides[:2])
        self._code(self._shape, _pack_job(*source, *target, memory.ctypes.data))


_SHAPE_NUMBERS = 1 + 2 * len(Axis._fields)
_pack_job = struct.Struct(f"{len(_Job._fields)}q").pack


def compile_resize(resample: str) -> Callable[..., int]:
    code = Function(arguments=2)
    shape, numbers = code.arguments
    job = _Job(*((numbers + n * 8).load(I64) for n in range(len(_Job._fields))))
    channels, *sizes = ((shape + n * 8).load(I64) for n in range(_SHAPE_NUMBERS))
    down = Axis(*sizes[: len(Axis._fields)])
    across = Axis(*sizes[len(Axis._fields) :])

    one = channels.like(1)
    height = down.length
    distinct = _distinct_channels(code, job, channels, height, across.length)
    copies = one.like(3) // distinct
    # Each is an address, a plane's step and a line's step.
    picture = (job.picture, one.like(0), job.picture_line_step)
    between = (job.memory, across.shown * height, height)
    row = (job.planes, job.plane_step, job.line_step)
    first = _Pass(*picture, channels, *between, one, height, distinct, one)
    second = _Pass(*between, one, *row, distinct, across.shown, one, copies)

    free = (job.memory + channels * across.shown * height + (_LANES - 1)) & -_LANES
    with code.each(2) as turn:  # One copy of the code for both halves the time to compile.
        work = _Pass(*(where(turn > 0, *pair) for pair in zip(second, first, strict=True)))
        axis = Axis(*(where(turn > 0, *pair) for pair in zip(down, across, strict=True)))
        _run_pass(code, resample, work, axis, _room(resample, axis, work.pixel_step, free))
    return code.compile(one)


def _distinct_channels(
    code: Function, job: _Job, channels: Value, height: Value, width: Value
) -> Value:
    """1 if the picture is grey, even if it has three channels, as saved sketches often do."""
    pixels = (_LANES + 1) // 3
    is_checked = (channels > 1) & (width > pixels - 1)
    distinct = code.variable(1)
    distinct.store(where(is_checked, 1, channels))
    with code.when(is_checked), code.each(height) as y:
        line = job.picture + y * job.picture_line_step

        def add_strip(differences: Value, strip: Value) -> Value:
            start = line + minimum(strip * pixels, width - pixels) * 3
            return differences | (start.load(U8, _LANES) - (start + 1).load(U8, _LANES))

        with code.when(channels > distinct.load(I64)):
            none = y.like(0).to(U8).spread(_LANES)
            differences = code.fold((width + (pixels - 1)) // pixels, none, add_strip)
            within_pixels = differences & (255, 255, 0)
            distinct.store(where(within_pixels.to(I16).sum() > 0, 3, y.like(1)))
    return distinct.load(I64)


def _run_pass(
    code: Function, resample: str, work: _Pass, axis: Axis[Value], room: _Room[Value]
) -> None:
    table = _weigh(code, resample, axis, room.table, room.totals)
    lines = minimum(work.lines, _LANES)
    with code.each(work.planes) as plane, code.each(work.lines, _LANES) as start:
        top = minimum(start, work.lines - lines)  # The last band overlaps the one before.
        band = work.source + plane * work.source_plane_step + top * work.source_line_step
        band += table.first * work.pixel_step
        _turn(code, room, band, work.source_line_step, lines, table.span * work.pixel_step)
        with code.each(work.channels) as channel, code.each(axis.shown) as x:
            columns = room.turned + channel * _LANES
            levels = _filtered(code, table, x, columns, work.pixel_step * _LANES)
            target = work.target + (plane + channel) * work.target_plane_step
            target += x * work.target_line_step + top
            with code.each(work.copies) as copy:
                _store(code, target + copy * work.target_plane_step, levels, lines, room.tile)


def _room(resample: str, axis: Axis[Number], channels: Number, tile: Number) -> _Room[Number]:
    turned = tile + _LANES * _LANES
    # A short line still fills a tile. A filter may also read one more pixel, with a weight of 0.
    totals = turned + (axis.length * channels + _LANES) * _LANES
    table = totals + axis.resized * 8
    return _Room(tile, turned, totals, table, table + axis.shown * _entry_bytes(resample, axis))


def _entry_bytes(resample: str, axis: Axis[Number]) -> Number:
    most_pairs = (axis.length // axis.resized + 1) * _SUPPORT[resample] + 1
    return most_pairs * 4 + _WEIGHTS


def _curve(resample: str, offset: Value) -> Value:
    x = maximum(offset, offset * -1.0)
    if resample == "antialias":
        return maximum(x.like(1.0) - x, 0.0)
    near = (x * 1.5 - 2.5) * x * x + 1.0
    far = ((x * -0.5 + 2.5) * x - 4.0) * x + 2.0
    return where(x > 2.0, 0.0, where(x > 1.0, far, near))


def _weigh(code: Function, resample: str, axis: Axis[Value], table: Value, totals: Value) -> _Table:
    """Fills a table. The order of the steps on floats decides the last bit of some weights."""
    scale = axis.length.to(F64) / axis.resized.to(F64)
    zero = scale.like(0.0)
    stretch = maximum(scale, 1.0)
    support = stretch * float(_SUPPORT[resample])
    shrink = scale.like(1.0) / stretch

    def taps(pixel: Value) -> tuple[Value, Value, Callable[[Value], Value]]:
        """A new pixel's first old one, the number of those, and the weight of each."""
        center = scale * (pixel.to(F64) + 0.5)
        first = maximum((center - support + 0.5).to(I64), 0)
        end = minimum((center + support + 0.5).to(I64), axis.length)

        def weight(tap: Value) -> Value:
            return _curve(resample, ((first + tap).to(F64) - center + 0.5) * shrink)

        return first, end - first, weight

    def note_total(largest: Value, pixel: Value) -> Value:
        _, count, weight = taps(pixel)
        total = code.fold(count, zero, lambda total, tap: total + weight(tap))
        (totals + pixel * 8).store(total)
        peak = code.fold(count, zero, lambda peak, tap: maximum(peak, weight(tap)))
        return maximum(largest, peak / total)

    def widen(bits: Value, _: Value) -> Value:
        doubled = largest * (bits.like(2) << bits).to(F64) + 0.5
        return where(doubled.to(I64) > 0x7FFF, bits, bits + 1)

    # As many bits as the largest weight leaves, even if it is one of a pixel that is not shown.
    largest = code.fold(axis.resized, zero, note_total)
    bits = code.fold(table.like(_MOST_BITS), table.like(0), widen)
    unit = (bits.like(1) << bits).to(F64)
    entry_bytes = _entry_bytes(resample, axis)
    origin = taps(axis.start)[0]
    with code.each(axis.shown) as place:
        entry = table + place * entry_bytes
        pixel = axis.start + place
        first, count, weight = taps(pixel)
        entry.store(first - origin)
        (entry + _PAIRS).store((count + 1) >> 1)
        (entry + _WEIGHTS + count * 2).store(count.like(0).to(I16))
        with code.each(count) as tap:
            exact = weight(tap) / (totals + pixel * 8).load(F64) * unit
            rounded = where(zero > exact, exact - 0.5, exact + 0.5)
            (entry + _WEIGHTS + tap * 2).store(rounded.to(I32).to(I16))
    return _Table(table, entry_bytes, bits.to(I32), origin, first + count - origin)


def _filtered(code: Function, table: _Table, place: Value, lines: Value, step: Value) -> Value:
    """One vector of a new line, from old ones that lie `step` bytes apart.

    Bytes are read in twos, and the low and the high ones summed apart. That takes few shuffles.
    """
    entry = table.address + place * table.entry_bytes
    first = lines + entry.load(I64) * step
    words = _LANES // 2
    # x86 interleaves within each half of a vector. Swapping these quarters twice undoes it.
    swapped = [*range(4), *range(8, 12), *range(4, 8), *range(12, 16)]
    in_turn = [word + side for word in swapped for side in (0, words)]

    def add_pair(sums: Value, pair: Value) -> Value:
        upper = first + pair * (step * 2)
        both = upper.load(I16, words).shuffle((upper + step).load(I16, words), in_turn)
        levels = (both & 255).shuffle(both >> 8, range(2 * _LANES))
        weights = (entry + _WEIGHTS + pair * 4).load(I32).spread(_LANES).view(I16)
        return sums + dot_pairs(levels, weights)

    half = table.bits.like(1) << (table.bits - 1)
    sums = code.fold((entry + _PAIRS).load(I64), half.spread(_LANES), add_pair)
    wide = clamp(sums.signed_shift(table.bits), -0x8000, 0x7FFF).to(I16)
    levels = clamp(wide, 0, 255)
    low = levels.shuffle(levels, swapped)
    high = levels.shuffle(levels, [words + word for word in swapped])
    return (low | (high << 8)).view(U8)


def _turn(
    code: Function, room: _Room[Value], band: Value, step: Value, lines: Value, width: Value
) -> None:
    """Writes a band to `room.turned`, in strips of half a vector's width."""
    half = _LANES // 2
    columns = minimum(width, half)
    is_small = columns.like(half * _LANES) > columns * lines
    with code.each(width, half) as start:
        left = minimum(start, width - columns)
        # A whole strip would reach outside the picture, so a copy stands in for it.
        with code.when(is_small), code.each(lines) as y:
            _copy(code, room.tile + y * _LANES, band + y * step + left, columns)
        strip = where(is_small, room.tile, band + left)
        stride = where(is_small, _LANES, step)
        parts = []
        for _ in range(_LANES):
            parts.append(strip.load(U8, half))
            strip += stride
        squares = [parts[y].shuffle(parts[y + half], range(_LANES)) for y in range(half)]
        for n, column in enumerate(_transposed(squares)):
            (room.turned + (left + n) * _LANES).store(column)
        # The processor cannot foresee so many lines at once. This fetches the next band in order.
        for n in range(0, half * _LANES, _CACHE_LINE):
            (band + (step + start) * _LANES + n).prefetch()


def _transposed(lines: Sequence[Value]) -> Sequence[Value]:
    """Transposes two squares of 16 x 16 bytes, which lie side by side, by four riffle shuffles."""
    lanes = [*range(8), *range(16, 24)]
    riffles = [[at + lane + side for lane in lanes for side in (0, _LANES)] for at in (0, 8)]
    for _ in range(4):
        lines = [lines[n].shuffle(lines[n + 8], order) for n in range(8) for order in riffles]
    return lines


def _store(code: Function, target: Value, levels: Value, count: Value, spare: Value) -> None:
    """Writes the first `count` lanes."""
    is_short = count.like(_LANES) > count
    where(is_short, spare, target).store(levels)
    with code.when(is_short):
        _copy(code, target, spare, count)


def _copy(code: Function, target: Value, source: Value, count: Value) -> None:
    with code.each(count) as at:
        (target + at).store((source + at).load(U8))
