"""The antialiased resize as machine code, from interleaved pixels into a row's planes.

It gives the bytes of torch's `interpolate(..., antialias=True)` on uint8: the same 16-bit weights,
first across and then down, with whole levels in between. Sizes are arguments, and the code works
out its own weights, so a new size costs no compiling and no time with the GIL.

A filter is fast where it adds up whole vectors. So a *pass* takes a band of lines, turns it on its
side, and filters it. What it writes is still on its side, and a second pass turns it upright again.

Only `_copy` touches the picture and the row, and it keeps to the byte.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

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
_MOST_BITS = 22
# A table has an entry for each new pixel: its first old pixel, its number of pairs of weights, and
# those weights.
_PAIRS, _WEIGHTS = 8, 16


class Axis(NamedTuple, Generic[Number]):
    """`length` pixels become `resized`, of which `shown` are written, from `start` on."""

    length: Number
    resized: Number
    start: Number
    shown: Number


class Pass(NamedTuple, Generic[Number]):
    """Resizes each line of some planes, and writes it as a column. A step is in bytes.

    The target gets a plane for each of the source's planes or interleaved channels.
    """

    source: Number
    source_plane_step: Number
    source_line_step: Number
    target: Number
    target_plane_step: Number
    target_line_step: Number
    planes: Number
    lines: Number
    channels: Number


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


_NUMBERS = len(Pass._fields) + len(Axis._fields)
pack_passes = struct.Struct(f"{2 * _NUMBERS}q").pack
"""Takes the numbers of the first `Pass` and its `Axis`, and then those of the second."""


def room_bytes(resample: str, axis: Axis[int], channels: int) -> int:
    return _room(resample, axis, channels, 0).end + _LANES


def compile_resize(resample: str) -> Callable[..., int]:
    """Takes what `pack_passes` gives, and the address of enough `room_bytes` for either pass."""
    code = Function(arguments=2)
    passes, memory = code.arguments
    aligned = (memory + (_LANES - 1)) & -_LANES
    with code.each(2 * _NUMBERS, _NUMBERS) as first:
        numbers = [(passes + (first + n) * 8).load(I64) for n in range(_NUMBERS)]
        job, axis = Pass(*numbers[: len(Pass._fields)]), Axis(*numbers[len(Pass._fields) :])
        _run_pass(code, resample, job, axis, _room(resample, axis, job.channels, aligned))
    return code.compile(passes)


def _run_pass(
    code: Function, resample: str, job: Pass[Value], axis: Axis[Value], room: _Room[Value]
) -> None:
    table = _weigh(code, resample, axis, room.table, room.totals)
    lines = minimum(job.lines, _LANES)
    with code.each(job.planes) as plane, code.each(job.lines, _LANES) as start:
        top = minimum(start, job.lines - lines)  # The last band overlaps the one before.
        band = job.source + plane * job.source_plane_step + top * job.source_line_step
        band += table.first * job.channels
        _turn(code, room, band, job.source_line_step, lines, table.span * job.channels)
        with code.each(axis.shown) as x, code.each(job.channels) as channel:
            columns = room.turned + channel * _LANES
            room.tile.store(_filtered(code, table, x, columns, job.channels * _LANES))
            target = job.target + (plane + channel) * job.target_plane_step
            _copy(code, target + x * job.target_line_step + top, room.tile, lines)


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
    zero, stretch = scale.like(0.0), maximum(scale, 1.0)
    support, shrink = stretch * float(_SUPPORT[resample]), scale.like(1.0) / stretch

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
    unit, entry_bytes = (bits.like(1) << bits).to(F64), _entry_bytes(resample, axis)
    origin = taps(axis.start)[0]
    with code.each(axis.shown) as place:
        entry, pixel = table + place * entry_bytes, axis.start + place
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
    """One vector of a new line, from old ones that lie `step` bytes apart."""
    entry = table.address + place * table.entry_bytes
    first = lines + entry.load(I64) * step
    in_turn = [lane + side for lane in range(_LANES) for side in (0, _LANES)]

    def add_pair(sums: Value, pair: Value) -> Value:
        upper = first + pair * (step * 2)
        levels = upper.load(U8, _LANES).shuffle((upper + step).load(U8, _LANES), in_turn)
        weights = (entry + _WEIGHTS + pair * 4).load(I32).spread(_LANES).halves()
        return sums + dot_pairs(levels.to(I16), weights)

    half = table.bits.like(1) << (table.bits - 1)
    sums = code.fold((entry + _PAIRS).load(I64), half.spread(_LANES), add_pair)
    return clamp(sums.signed_shift(table.bits), 0, 255).to(U8)


def _turn(
    code: Function, room: _Room[Value], band: Value, step: Value, lines: Value, width: Value
) -> None:
    """Writes a band to `room.turned`, one square tile at a time."""
    half, columns = _LANES // 2, minimum(width, _LANES)
    with code.each(width, _LANES) as start:
        left = minimum(start, width - columns)
        with code.each(lines) as y:
            _copy(code, room.tile + y * _LANES, band + y * step + left, columns)
        with code.each(_LANES, half) as x:
            tile, turned = room.tile + x, room.turned + (left + x) * _LANES
            parts = [(tile + y * _LANES).load(U8, half) for y in range(_LANES)]
            squares = [parts[y].shuffle(parts[y + half], range(_LANES)) for y in range(half)]
            for n, column in enumerate(_transposed(squares)):
                (turned + n * _LANES).store(column)


def _transposed(lines: Sequence[Value]) -> Sequence[Value]:
    """Transposes two squares of 16 x 16 bytes, which lie side by side, by four riffle shuffles."""
    lanes = [*range(8), *range(16, 24)]
    riffles = [[at + lane + side for lane in lanes for side in (0, _LANES)] for at in (0, 8)]
    for _ in range(4):
        lines = [lines[n].shuffle(lines[n + 8], order) for n in range(8) for order in riffles]
    return lines


def _copy(code: Function, target: Value, source: Value, count: Value) -> None:
    """Up to one vector."""
    with code.when(count > _LANES - 1):
        target.store(source.load(U8, _LANES))
    with code.when(count.like(_LANES) > count), code.each(count) as at:
        (target + at).store((source + at).load(U8))
