"""Chooses a Triton kernel's constants and grid, and launches it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from triton import next_power_of_2

from ..._pixels import Pixels, row_format
from ..augmenting import blur_radius, draw_count
from ..devices.device import Device
from ..kernel import Kernel, KernelInput, Output, Scaling, exact_reciprocal
from ..located import RowType
from .augment import augment_images
from .blur import blur_images
from .code import assemble_images, copy_rows
from .packed import unpack_images

Grid = tuple[int, int, int]
Constants = dict[str, Any]

# The values that a warp takes at once: 16 for each thread, which is the widest load of bytes.
_WARP_BLOCK = 32 * 16
_WARPS = 4
_BLOCK = _WARPS * _WARP_BLOCK
_AUGMENT_BLOCK = 512
# Two for each thread.
_QUADS = _WARPS * 32 * 2
# About four for each multiprocessor of a large card.
_ENOUGH_PROGRAMS = 512
_MOST_REPEATED_MEANS = 8
_MOST_ALONG_Y = 65_535


class TritonKernel(Kernel):
    """One launch on the current stream for each tensor.

    Blur needs each pixel's finished neighbours, so it takes two more: across, and then down.
    The levels pass between them in two float32 tensors, which live only for these launches.
    """

    name = "triton"

    def __init__(self, output: Output, device: Device) -> None:
        super().__init__(output, device)
        self.plan, *self.blurs = _plans(output)

    def write(self, given: KernelInput, step: int, out: torch.Tensor) -> None:
        plan = self.plan
        arguments = plan.arguments(given, step)
        stream = self.device.stream_id()
        # Triton loads and launches on the current device.
        with self.device.as_current():
            for following in self.blurs:
                planes = self.device.output((out.numel(),), torch.float32, self.buffers)
                plan.launch(given.count, stream, planes, arguments)
                plan = following
                arguments = (planes, *arguments[1:])
            plan.launch(given.count, stream, out, arguments)


class _Plan:
    """How one kernel is called for one kind of output.

    Triton's usual call works out anew which compiled kernel its arguments need, and that takes
    longer than a GPU needs for a batch. So only the first launch goes that way. Later ones call
    the compiled kernel that it returned.
    """

    def __init__(self, code: Any, constants: Constants, programs: int, warps: int = _WARPS) -> None:
        self.code = code
        self.constants = {name: constants[name] for name in code.arg_names if name.isupper()}
        # Fusing a multiply with an add would round differently from the CPU.
        self.options = {"num_warps": warps, "enable_fp_fusion": False}
        self.compiled: dict[bool, Any] = {}
        """By whether the output starts on 16 bytes, which is all that Triton specialises on."""
        self._programs_per_row = programs
        self._values = tuple(self.constants.values())

    def launch(
        self, count: int, stream: int, out: torch.Tensor, arguments: tuple[Any, ...]
    ) -> None:
        grid = self.grid(count)
        address = out.data_ptr()
        is_aligned = address % 16 == 0
        compiled = self.compiled.get(is_aligned)
        if compiled is not None:
            compiled[grid](address, *arguments, *self._values, stream=stream)
            return
        if self.code is copy_rows:
            out = out.view(-1).view(torch.uint8)
        launch = self.code[grid]
        self.compiled[is_aligned] = launch(out, *arguments, **self.constants, **self.options)

    def grid(self, count: int) -> Grid:
        return count * self._programs_per_row, 1, 1

    def arguments(self, given: KernelInput, step: int) -> tuple[Any, ...]:
        """Those between the output and the constants."""
        addresses, *draws = given.upload.tensors()
        return addresses, step * given.count, *draws


class _Copying(_Plan):
    def __init__(self, size: int) -> None:
        block = min(next_power_of_2(size), _BLOCK)
        self._rows = _BLOCK // block
        constants = {"SIZE": size, "ROWS": self._rows, "BLOCK": block}
        super().__init__(copy_rows, constants, math.ceil(size / block))

    def grid(self, count: int) -> Grid:
        return math.ceil(count / self._rows) * self._programs_per_row, 1, 1

    def arguments(self, given: KernelInput, step: int) -> tuple[Any, ...]:
        return given.upload.tensors()[0], step * given.count, given.count


class _Assembling(_Plan):
    def __init__(self, pixels: Pixels) -> None:
        planes = 1 if pixels.channels_last else pixels.shape[0]
        length = math.prod(pixels.shape) // planes
        block = min(max(next_power_of_2(length), _WARP_BLOCK), _BLOCK)
        constants = _image_constants(pixels) | {"BLOCK": block}
        programs = planes * math.ceil(length / block)
        super().__init__(assemble_images, constants, programs, block // _WARP_BLOCK)


class _Unpacking(_Plan):
    def __init__(self, pixels: Pixels) -> None:
        _, height, width = pixels.shape
        constants = _image_constants(pixels) | {"WIDTH": width, "BLOCK": _QUADS}
        programs = math.ceil(height * math.ceil(width / 4) / _QUADS)
        super().__init__(unpack_images, constants, programs)


class _Augmenting(_Plan):
    def __init__(self, pixels: Pixels) -> None:
        _, height, width = row_format(pixels).shape
        constants = _image_constants(pixels) | {"WIDTH": pixels.shape[2], "BLOCK": _AUGMENT_BLOCK}
        constants |= {"STORED_AREA": height * width, "STORED_WIDTH": width, "PACKED": pixels.packed}
        constants["DRAWS"] = draw_count(pixels)
        for name in ("brightness", "contrast", "saturation", "hue", "gray"):
            constants[name.upper()] = bool(getattr(pixels.augment, name))
        blocks = math.ceil(constants["AREA"] / _AUGMENT_BLOCK)
        super().__init__(augment_images, constants, min(blocks, _MOST_ALONG_Y))

    def grid(self, count: int) -> Grid:
        programs = self._programs_per_row
        # Each program repeats the crop's mean, which pays only while the card would stand idle.
        if self.constants["CONTRAST"]:
            wanted = math.ceil(_ENOUGH_PROGRAMS / max(count, 1))
            programs = min(programs, wanted, _MOST_REPEATED_MEANS)
        return count, programs, 1


class _Blurring(_Plan):
    def __init__(self, pixels: Pixels, length: int, stride: int) -> None:
        constants = _image_constants(pixels) | {"LENGTH": length, "STRIDE": stride}
        constants |= {"DRAWS": draw_count(pixels), "BLOCK": _AUGMENT_BLOCK}
        blocks = math.ceil(constants["AREA"] / _AUGMENT_BLOCK)
        super().__init__(blur_images, constants, pixels.shape[0] * blocks)


def _plans(output: Output) -> list[_Plan]:
    if isinstance(output, RowType):
        return [_Copying(output.nbytes)]
    if not output.augment:
        return [_Unpacking(output) if output.packed else _Assembling(output)]
    if not blur_radius(output):
        return [_Augmenting(output)]
    levels = replace(
        output, dtype=torch.float32, max_value=255, mean=None, std=None, channels_last=False
    )
    _, height, width = output.shape
    return [_Augmenting(levels), _Blurring(levels, width, 1), _Blurring(output, height, width)]


def _image_constants(pixels: Pixels) -> Constants:
    channels, height, width = pixels.shape
    constants: Constants = {
        "AREA": height * width,
        "CHANNELS": channels,
        "REVERSED": pixels.color == "bgr",
        "CHANNELS_LAST": pixels.channels_last,
    }
    constants |= dict.fromkeys(("DIVISOR", "MEAN", "STD"))
    divisor, mean, std = Scaling.of(pixels)
    # What each step can meet, by channel. Augmented levels are not whole, so nothing is proved.
    possible = np.arange(256, dtype=np.float32)[:, None].repeat(3, axis=1)
    is_proved = not pixels.augment
    if divisor is not None:
        constants["DIVISOR"] = _division([divisor] * 3, possible if is_proved else None)
        possible /= np.float32(divisor)
    if mean is not None:
        constants["MEAN"] = _for_three_channels(mean)
        possible -= np.array(constants["MEAN"], np.float32)
    if std is not None:
        constants["STD"] = _division(_for_three_channels(std), possible if is_proved else None)
    return constants


def _for_three_channels(values: tuple[float, ...]) -> tuple[float, ...]:
    return values * 3 if len(values) == 1 else values


def _division(
    divisors: Sequence[float], possible: NDArray[np.float32] | None
) -> tuple[float | None, ...]:
    """The `BY` of the kernels' `_divide`."""
    reciprocal = None if possible is None else exact_reciprocal(possible, divisors)
    if reciprocal is None:
        return (*divisors, *[None] * 6)
    high, low = reciprocal
    return (*divisors, *high, *low)
