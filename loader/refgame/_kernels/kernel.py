"""The interface of all kernels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._pixels import Pixels
from .._runtime.buffers import BufferPool
from .devices.device import Device, Upload
from .located import LocatedRows, RowType

# Pillow's weights for red, green and blue, in 65,536ths.
GRAY_WEIGHTS = (19595, 38470, 7471)
Output = Pixels | RowType
"""What a kernel makes of a row: an image, or an exact copy."""
Draws = NDArray[np.float32] | None
"""The `Params` of each image's augmentation and any blur's taps, along a last axis."""
Finish = Callable[[], torch.Tensor]
Reciprocal = tuple[list[float], list[float]]


class KernelInput:
    """All that a kernel reads for one or more batches: rows as `[steps, ...]`, and their draws."""

    def __init__(self, device: Device, rows: LocatedRows, draws: Draws = None) -> None:
        self.rows = rows
        self.draws = draws
        self.shape = rows.addresses.shape[1:]
        self.count = math.prod(self.shape)
        self.has_host_rows = any(block.is_on_host for block in rows.blocks)
        self.has_passing_rows = any(block.is_passing for block in rows.blocks)
        self.guard = max(rows.blocks, key=lambda block: block.can_change)
        """The block to enter while reading: the one that can change, if any."""
        arrays = [rows.addresses] if draws is None else [rows.addresses, draws]
        self.upload = Upload(device, *arrays)
        self.readable_on: int | None = None
        """The accelerator's stream that was last made to wait for these rows."""


class Kernel(ABC):
    """Writes one tensor from many rows, in one pass.

    For images it computes `(level / divisor - mean) / std` in float32, and rounds to the output's
    type. All kernels give the same bits, and those of torchvision's `ToTensor` and `Normalize`.
    That takes true division: multiplying by a rounded reciprocal changes half of the 256 values.
    """

    name: str

    def __init__(self, output: Output, device: Device, buffers: BufferPool | None = None) -> None:
        self.output = output
        self.device = device
        self.buffers = buffers or BufferPool()
        self._is_channels_last = isinstance(output, Pixels) and output.channels_last
        shape = output.shape
        self._shape = (*shape[1:], shape[0]) if self._is_channels_last else shape

    def run(self, given: KernelInput, step: int = 0) -> torch.Tensor:
        """The step's tensor."""
        out = self._allocate(given)
        self.write(given, step, out)
        return self._arranged(out)

    def start(self, given: KernelInput, step: int = 0, *, is_early: bool = False) -> Finish:
        """Gives a call that finishes `run`. If it `is_early`, helpers have time to do the work."""
        return partial(self.run, given, step)

    def share_helpers(self, other: "Kernel") -> None:
        """Uses the other's threads, since two sets at once would be more than there are cores."""
        return

    def release(self) -> None:
        """Lets go of its buffers and threads. It can still be used afterwards."""
        self.buffers.clear()

    def steps_per_run(self, count: int) -> int:
        """How many steps of `count` rows each it would rather write at once."""
        return 1

    @abstractmethod
    def write(self, given: KernelInput, step: int, out: torch.Tensor) -> None:
        """Fills `out`, which is contiguous: `[..., H, W, C]` if channels are last."""

    def _allocate(self, given: KernelInput) -> torch.Tensor:
        return self.device.output(given.shape + self._shape, self.output.dtype, self.buffers)

    def _arranged(self, out: torch.Tensor) -> torch.Tensor:
        return out.movedim(-1, -3) if self._is_channels_last else out


class Scaling(NamedTuple):
    """The steps from a grey level to a float. `None` is a step that would change nothing."""

    divisor: float | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None

    @classmethod
    def of(cls, pixels: Pixels) -> "Scaling":
        mean, std = (v if isinstance(v, tuple) else None for v in (pixels.mean, pixels.std))
        return cls(None if pixels.max_value == 255 else 255 / pixels.max_value, mean, std)


def exact_reciprocal(values: NDArray[np.float32], divisors: Sequence[float]) -> Reciprocal | None:
    """`(high, low)`, if `fma(x, high, x * low)` is `x / divisor` for each x in its column.

    Division is so slow that it, and not the memory, would set the speed of a normalised batch.
    """
    with np.errstate(all="ignore"):
        divisor = np.array(divisors, np.float32)
        reciprocal = 1 / divisor.astype(np.float64)
        high = reciprocal.astype(np.float32)
        low = (reciprocal - high).astype(np.float32)
        fused = values.astype(np.float64) * high + values * low
        # That sum was rounded, and the CPU's is not, so anything as close must agree too.
        bounds = (np.nextafter(fused, side).astype(np.float32) for side in (-np.inf, np.inf))
        is_exact = all(np.array_equal(bound, values / divisor) for bound in bounds)
    return (high.tolist(), low.tolist()) if is_exact else None
