"""The machine code of the CPU kernel."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from .._pixels import Pixels
from .._rows.producer import RowType
from .augmenting import Params
from .cpu_augment import augmented_strips
from .division import exact_reciprocal
from .kernel import GRAY_WEIGHTS, Output, Scaling
from .simd import F16, F32, I16, I32, I64, U8, Function, Value, fma, has_fma, interleave, minimum

CACHE_LINE = 64
# The CPU's own prefetcher falls behind while the stores take most of the memory's time.
_BYTES_AHEAD, _LONGEST_ROW_AHEAD = 2048, 16_384
# Threads take small rows several at a time, since each claim passes a cache line between them.
_BYTES_PER_CLAIM = 1 << 16
Levels = dict[int, Value]
"""A strip's grey levels, by output channel."""
Possible = NDArray[np.float32] | None
"""All that a value can be, in a column for each channel, if that is known."""


class Job(ctypes.Structure):
    """Output i comes from the row at `addresses[i]`.

    Any number of threads may run the code on one job. Each call returns `finished`.
    """

    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("count", "out", "addresses", "draws", "claimed", "finished")
    ]


def can_stream(output: Output) -> bool:
    """Whether every store fills whole cache lines, if the output starts on one."""
    if isinstance(output, RowType):
        return output.nbytes % CACHE_LINE == 0
    _, height, width = output.shape
    return not output.augment and height * width * output.dtype.itemsize % CACHE_LINE == 0


@lru_cache(maxsize=64)
def compile_kernel(output: Output, streaming: bool) -> Callable[[int], int]:
    code = Function()
    job = {name: code.argument + getattr(Job, name).offset for name, *_ in Job._fields_}
    count, out, addresses = (job[name].load(I64) for name in ("count", "out", "addresses"))
    size = math.prod(output.shape) * output.dtype.itemsize
    with code.claiming(job["claimed"], count, max(1, _BYTES_PER_CLAIM // size)) as (first, claimed):
        with code.each(claimed) as offset:
            index = first + offset
            row, start = (addresses + index * 8).load(I64), out + index * size
            if isinstance(output, RowType):
                # Rows are often too short for the CPU to see them coming.
                following = (addresses + minimum(index + 1, count - 1) * 8).load(I64)
                ahead = following if size <= _LONGEST_ROW_AHEAD else row + _BYTES_AHEAD
                for at, lanes in code.strips(size, CACHE_LINE):
                    (ahead + at).prefetch()
                    (start + at).store((row + at).load(U8, lanes), streaming=streaming)
            elif output.augment:
                draws = job["draws"].load(I64) + index * (4 * len(Params._fields))
                for pixel, levels in augmented_strips(code, output, row, draws):
                    _write_strip(output, start, pixel, dict(enumerate(levels)), streaming)
            else:
                for pixel, planes in _plain_strips(code, output, row):
                    _write_strip(output, start, pixel, planes, streaming)
        if streaming:
            code.finish_streaming()
        job["finished"].fetch_add(claimed)
    return code.compile(job["finished"].fetch_add(0))


def _plain_strips(code: Function, pixels: Pixels, row: Value) -> Iterator[tuple[Value, Levels]]:
    channels, height, width = pixels.shape
    area, order = height * width, (2, 1, 0) if pixels.color == "bgr" else (0, 1, 2)
    # One plane after another if the output has planes, which keeps reads and writes in order.
    groups = [range(channels)] if pixels.channels_last else [[c] for c in range(channels)]
    for group in groups:
        for pixel, lanes in code.strips(area, CACHE_LINE // pixels.dtype.itemsize):
            read = range(3) if pixels.color == "gray" else group
            planes = {c: _load_ahead(row + pixel + order[c] * area, lanes) for c in read}
            if pixels.color == "gray":
                red, green, blue = (planes[c].to(I32) * GRAY_WEIGHTS[c] for c in read)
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
        values = _convert(pixels, interleave(*levels.values()), slice(None))
        (image + pixel * (3 * value_bytes)).store(values, streaming=streaming)
        return
    for channel, plane in levels.items():
        values = _convert(pixels, plane, slice(channel, channel + 1))
        (image + (pixel + channel * height * width) * value_bytes).store(
            values, streaming=streaming
        )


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
    if possible is not None and has_fma() and (reciprocal := exact_reciprocal(possible, divisors)):
        high, low = reciprocal
        return fma(values, high, values * low), np.divide(possible, divisors, dtype=np.float32)
    return values / divisors, None
