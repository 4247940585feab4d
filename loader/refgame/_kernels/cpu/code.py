"""Builds the CPU kernel's machine code for one kind of output.

It comes in two versions. *Streaming* stores go straight to memory, past the CPU's caches, which is
faster for a large batch. Plain stores leave a small batch in the caches for the model.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from ... import _compiler as compiler
from ..._compiler import F16, F32, I16, I32, I64, U8, Function, Value, minimum
from ..._pixels import Pixels, row_format
from ..._runtime.forks import LIBRARIES
from ..augmenting import blur_radius, draw_count
from ..kernel import GRAY_WEIGHTS, Output, Scaling, exact_reciprocal
from ..located import RowType
from . import augment
from .augment import CACHE_LINE, blur_room, resample_room
from .jobs import FIELDS, offset_of
from .packed import unpack_lines

# How far ahead to prefetch. The CPU's own prefetcher falls behind while the memory is busy.
_BYTES_AHEAD = 2048
# A row up to this long is soon over, so the next one is prefetched meanwhile.
_LONGEST_ROW_AHEAD = 16_384
# Threads take small rows several at a time, since each claim passes a cache line between them.
# Within a claim, a thread also knows which row to fetch next, which pays in large outputs.
_BYTES_PER_CLAIM = 1 << 16
_BYTES_PER_STREAMED_CLAIM = 1 << 19
# A core copies faster from several rows at once than from one. With four, Zen 3 halves its speed.
_ROWS_AT_ONCE = 2
# Recolouring is a long chain of steps, so wide strips keep more of the CPU busy.
_AUGMENTED_LANES = 16
_STEPS_ON_ALL_PLANES = ("brightness", "contrast", "saturation", "hue", "gray", "blur")
Levels = dict[int, Value]
"""A strip's grey levels, by output channel."""
Possible = NDArray[np.float32] | None
"""All 256 values that a level can have become, in a column for each channel. `None` if unknown."""


def can_stream(output: Output) -> bool:
    """Whether every store fills whole cache lines, if the output starts on one."""
    if isinstance(output, RowType):
        return output.nbytes % CACHE_LINE == 0
    _, height, width = output.shape
    if output.augment:
        height = 1  # It is written line by line.
    return height * width * output.dtype.itemsize % CACHE_LINE == 0


def room_bytes(output: Output) -> int:
    """The scratch memory that each thread needs: to resize one image, to blur it, to unpack it."""
    if isinstance(output, RowType):
        return 0
    unpacked = row_format(output).nbytes if output.packed else 0
    return resample_room(output) + blur_room(output) + unpacked


@lru_cache(maxsize=64)
def compile_kernel(output: Output, streaming: bool) -> Callable[..., int]:
    """It takes the address of a `Job`, and that of the thread's own `room_bytes`."""
    with LIBRARIES.entry():
        return _compile(output, streaming)


def _compile(output: Output, streaming: bool) -> Callable[..., int]:
    code = Function(arguments=2)
    job = {name: code.arguments[0] + offset_of(name) for name in FIELDS}
    count, out, addresses = (job[name].load(I64) for name in ("count", "out", "addresses"))
    size = math.prod(output.shape) * output.dtype.itemsize
    most = max(1, (_BYTES_PER_STREAMED_CLAIM if streaming else _BYTES_PER_CLAIM) // size)
    order = _copied_parts(output)
    if order:
        most += -most % _ROWS_AT_ONCE  # Up to the next multiple.
    with code.claiming(job["claimed"], count, most) as (first, claimed):
        if order:
            with code.each(claimed, _ROWS_AT_ONCE) as offset:
                _copy_rows(code, size, order, addresses, out, first + offset, count - 1, streaming)
        else:
            assert isinstance(output, Pixels)
            with code.each(claimed) as offset:
                index = first + offset
                row = (addresses + index * 8).load(I64)
                next_row = (addresses + minimum(index + 1, count - 1) * 8).load(I64)
                draws = job["draws"].load(I64) + index * (4 * draw_count(output))
                if output.packed:
                    row = _unpack(code, output, row, draws)
                    next_row = row  # Nothing is to be fetched ahead of the thread's own room.
                if streaming and _has_independent_planes(output):
                    _stream_planes(code, output, row, next_row, draws, out + index * size)
                else:
                    _write_image(code, output, row, draws, out + index * size, streaming)
        if streaming:
            code.finish_streaming()
        job["finished"].fetch_add(claimed)
    return code.compile(job["finished"].fetch_add(0))


def _copied_parts(output: Output) -> Sequence[int]:
    """If the output is a copy of the row's equal parts, their order in it. Otherwise nothing."""
    if isinstance(output, RowType):
        return [0]
    is_plain = not (output.augment or output.packed) and _has_independent_planes(output)
    return _stored_planes(output) if is_plain and output.dtype == torch.uint8 else []


def _unpack(code: Function, pixels: Pixels, row: Value, draws: Value) -> Value:
    """Unpacks a row into the thread's room, and gives its address there."""
    _, height, width = row_format(pixels).shape
    lines = [row.like(0), row.like(height - 1)]
    if pixels.augment:  # Only the lines of the crop are read.
        params = augment.load_params(draws)
        lines = [params.top.to(I64), params.bottom.to(I64)]
    unpacked = code.arguments[1] + resample_room(pixels) + blur_room(pixels)
    unpack_lines(code, row, unpacked, height, width, *lines)
    return unpacked


def _has_independent_planes(pixels: Pixels) -> bool:
    """Whether each plane of the output comes from one of the row's, in one step."""
    mixes = pixels.augment and any(getattr(pixels.augment, step) for step in _STEPS_ON_ALL_PLANES)
    return not (mixes or pixels.channels_last or pixels.color == "gray")


def _stream_planes(
    code: Function, pixels: Pixels, row: Value, next_row: Value, draws: Value, out: Value
) -> None:
    """Writes one plane after another. Streaming to three at once is up to a quarter slower."""
    area = math.prod(row_format(pixels).shape[1:])
    lanes = CACHE_LINE // pixels.dtype.itemsize
    order = _stored_planes(pixels)
    planes = [*(row + plane * area for plane in order), next_row + order[0] * area]
    for channel, (plane, following) in enumerate(pairwise(planes)):
        if pixels.augment:
            params = augment.load_params(draws)
            room = code.arguments[1]
            strips = augment.resampled_strips(code, pixels, [plane], params, room, lanes)
            for y, x, (levels,) in strips:
                _write_strip(pixels, out, y * pixels.shape[2] + x, {channel: levels}, True)
        else:
            with code.each(area, lanes) as pixel:
                _prefetch(plane, following, area, pixel + _BYTES_AHEAD)
                _write_strip(pixels, out, pixel, {channel: (plane + pixel).load(U8, lanes)}, True)


def _stored_planes(pixels: Pixels) -> tuple[int, int, int]:
    return (2, 1, 0) if pixels.color == "bgr" else (0, 1, 2)


def _write_image(
    code: Function, pixels: Pixels, row: Value, draws: Value, out: Value, streaming: bool
) -> None:
    """Writes all planes together, a strip of each at a time."""
    room = code.arguments[1]
    if pixels.augment:
        lanes = CACHE_LINE // pixels.dtype.itemsize if streaming else _AUGMENTED_LANES
        strips = augment.augmented_strips(code, pixels, row, draws, room, lanes)
        if blur_radius(pixels):
            room += resample_room(pixels)
            strips = augment.blurred_strips(code, pixels, strips, draws, room, lanes)
        for y, x, levels in strips:
            _write_strip(pixels, out, y * pixels.shape[2] + x, dict(enumerate(levels)), streaming)
    else:
        for pixel, planes in _plain_strips(code, pixels, row):
            _write_strip(pixels, out, pixel, planes, streaming)


def _copy_rows(
    code: Function,
    size: int,
    order: Sequence[int],
    addresses: Value,
    out: Value,
    first: Value,
    last: Value,
    streaming: bool,
) -> None:
    """Copies `_ROWS_AT_ONCE` rows together. Past the job's end, its last row is copied again."""
    indices = [minimum(first + n, last) for n in range(2 * _ROWS_AT_ONCE)]
    found = [(addresses + index * 8).load(I64) for index in indices]
    length = size // len(order)
    distance = length if size <= _LONGEST_ROW_AHEAD else _BYTES_AHEAD
    # For each row, where its parts lie, and then the first part of the row that takes its place.
    sources = [
        [*(row + part * length for part in order), next_row + order[0] * length]
        for row, next_row in zip(found[:_ROWS_AT_ONCE], found[_ROWS_AT_ONCE:], strict=True)
    ]
    for place in range(len(order)):
        for at, lanes in code.strips(length, CACHE_LINE):
            for index, parts in zip(indices[:_ROWS_AT_ONCE], sources, strict=True):
                _prefetch(parts[place], parts[place + 1], length, at + distance)
                target = out + index * size + place * length + at
                target.store((parts[place] + at).load(U8, lanes), streaming=streaming)


def _prefetch(part: Value, following: Value, length: int, ahead: Value) -> None:
    """The byte at `ahead`. Past the end of one part, that is in the following one."""
    (compiler.where(ahead > length - 1, following - length, part) + ahead).prefetch()


def _plain_strips(code: Function, pixels: Pixels, row: Value) -> Iterator[tuple[Value, Levels]]:
    _, height, width = pixels.shape
    area = height * width
    order = _stored_planes(pixels)
    for pixel, lanes in code.strips(area, CACHE_LINE // pixels.dtype.itemsize):
        planes = {c: _load_ahead(row + pixel + order[c] * area, lanes) for c in range(3)}
        if pixels.color == "gray":
            red, green, blue = (planes[c].to(I32) * GRAY_WEIGHTS[c] for c in range(3))
            planes = {0: (red + green + blue + 0x8000) >> 16}
        yield pixel, planes


def _load_ahead(address: Value, lanes: int) -> Value:
    (address + _BYTES_AHEAD).prefetch()
    return address.load(U8, lanes)


def _write_strip(
    pixels: Pixels, image: Value, pixel: Value, levels: Levels, streaming: bool
) -> None:
    channels, height, width = pixels.shape
    value_bytes = pixels.dtype.itemsize
    if pixels.channels_last and channels == 3:
        values = _convert(pixels, compiler.interleave(*levels.values()), slice(None))
        (image + pixel * (3 * value_bytes)).store(values, streaming=streaming)
        return
    for channel, plane in levels.items():
        values = _convert(pixels, plane, slice(channel, channel + 1))
        offset = (pixel + channel * height * width) * value_bytes
        (image + offset).store(values, streaming=streaming)


def _convert(pixels: Pixels, levels: Value, channels: slice) -> Value:
    """From grey levels to the output's type. The lanes cycle through `channels`."""
    if pixels.dtype == torch.uint8:
        return (levels + 0.5).to(I32).to(U8) if levels.kind == F32 else levels.to(U8)
    divisor, mean, std = Scaling.of(pixels)
    values = levels if levels.kind == F32 else levels.to(I32).to(F32)
    possible = None if levels.kind == F32 else np.arange(256, dtype=np.float32)[:, None]
    if divisor is not None:
        values, possible = _divide(values, possible, [divisor])
    if mean is not None:
        values -= mean[channels]
        possible = None if possible is None else possible - np.array(mean[channels], np.float32)
    if std is not None:
        values, possible = _divide(values, possible, std[channels])
    if pixels.dtype == torch.bfloat16:
        bits = values.bits()
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(I16)  # Ties go to even.
    return values.to(F16 if pixels.dtype == torch.float16 else F32)


def _divide(values: Value, possible: Possible, divisors: Sequence[float]) -> tuple[Value, Possible]:
    """Divides by two multiplications, which is faster, where that gives the very same bits."""
    if possible is not None and compiler.has_fma():
        reciprocal = exact_reciprocal(possible, divisors)
        if reciprocal:
            high, low = reciprocal
            quotients = compiler.fma(values, high, values * low)
            return quotients, np.divide(possible, divisors, dtype=np.float32)
    return values / divisors, None
