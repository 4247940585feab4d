"""The machine code of the CPU kernel."""

import ctypes
import math
from collections.abc import Callable
from functools import lru_cache, partial

import torch

from .._pixels import Pixels
from .kernel import GRAY_WEIGHTS, Scaling
from .simd import F16, F32, I16, I32, I64, U8, Function, Value, interleave

CACHE_LINE = 64


class Job(ctypes.Structure):
    """Output image i comes from the row at `base + stride * indices[i]`.

    Any number of threads may run the code on one job. Each call returns `finished`.
    """

    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("count", "base", "stride", "indices", "out", "claimed", "finished")
    ]


def can_stream(pixels: Pixels) -> bool:
    """Whether every plane starts on a cache line, if the output does."""
    _, height, width = pixels.shape
    return height * width * pixels.dtype.itemsize % CACHE_LINE == 0


@lru_cache(maxsize=64)
def compile_kernel(pixels: Pixels, streaming: bool) -> Callable[[int], int]:
    code = Function()
    job = {name: code.argument + getattr(Job, name).offset for name, *_ in Job._fields_}
    count, base, stride, indices, out = (
        job[name].load(I64) for name in ("count", "base", "stride", "indices", "out")
    )
    image_bytes = math.prod(pixels.shape) * pixels.dtype.itemsize
    with code.claiming(job["claimed"], count) as image:
        row = base + stride * (indices + image * 8).load(I64)
        _write_image(code, pixels, row, out + image * image_bytes, streaming)
        if streaming:
            code.finish_streaming()
        job["finished"].fetch_add(1)
    return code.compile(job["finished"].fetch_add(0))


def _write_image(code: Function, pixels: Pixels, row: Value, out: Value, streaming: bool) -> None:
    channels, height, width = pixels.shape
    area, value_bytes = height * width, pixels.dtype.itemsize

    def levels(channel: int, start: Value, lanes: int) -> Value:
        planes = [row + start + plane * area for plane in range(3)]
        if pixels.color == "gray":
            red, green, blue = (
                plane.load(U8, lanes).to(I32) * weight
                for plane, weight in zip(planes, GRAY_WEIGHTS, strict=True)
            )
            return (red + green + blue + 0x8000) >> 16
        return planes[2 - channel if pixels.color == "bgr" else channel].load(U8, lanes)

    def write_plane(channel: int, start: Value, lanes: int) -> None:
        values = _convert(pixels, levels(channel, start, lanes), slice(channel, channel + 1))
        (out + (start + channel * area) * value_bytes).store(values, streaming=streaming)

    def write_interleaved(start: Value, lanes: int) -> None:
        mixed = interleave(*(levels(channel, start, lanes) for channel in range(3)))
        values = _convert(pixels, mixed, slice(None))
        (out + start * (3 * value_bytes)).store(values, streaming=streaming)

    lanes = CACHE_LINE // value_bytes
    if pixels.channels_last and channels == 3:
        code.in_strips(area, lanes, write_interleaved)
    else:
        for channel in range(channels):
            code.in_strips(area, lanes, partial(write_plane, channel))


def _convert(pixels: Pixels, levels: Value, channels: slice) -> Value:
    """From grey levels to the output's type. The lanes cycle through `channels`."""
    if pixels.dtype == torch.uint8:
        return levels.to(U8)
    divisor, mean, std = Scaling.of(pixels)
    values = levels.to(I32).to(F32)
    if divisor is not None:
        values /= divisor
    if mean is not None:
        values -= mean[channels]
    if std is not None:
        values /= std[channels]
    if pixels.dtype == torch.bfloat16:
        bits = values.bits()
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(I16)  # Ties go to even.
    return values.to(F16 if pixels.dtype == torch.float16 else F32)
