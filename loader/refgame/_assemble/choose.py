"""Picks the fastest kernel that works on a device."""

import importlib.util
import math

import numpy as np
import torch

from .._errors import BackendError, warn
from .._pixels import Pixels
from .._system.devices import CPU
from .kernel import Kernel, Part
from .plain import TorchKernel


def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def make_kernel(pixels: Pixels, device: torch.device, threads: int) -> Kernel:
    if device.type == "cpu" or has_triton():
        try:
            kernel = make_fast_kernel(pixels, device, threads)
            return kernel if device.type == "cpu" else checked(kernel)
        except Exception as error:  # Compilers and drivers raise many kinds.
            warn(f"assembling with plain torch, as the {device.type} kernel fails: {error}")
    return TorchKernel(pixels, device)


def make_fast_kernel(pixels: Pixels, device: torch.device, threads: int) -> Kernel:
    if device.type == "cpu":
        from .cpu import CpuKernel

        return CpuKernel(pixels, threads)
    from .cuda import TritonKernel

    return TritonKernel(pixels, device)


def checked(kernel: Kernel) -> Kernel:
    """The kernel, if it gives the same bits as plain torch on the CPU."""
    shape = (3, 3, *kernel.pixels.shape[1:])
    levels = np.arange(math.prod(shape)) * 7919 % 257
    rows = torch.from_numpy(levels.astype(np.uint8).reshape(shape))
    slots, places = (torch.tensor(numbers, device=CPU) for numbers in ([2, 0], [1, 0]))
    # With and without places, as Triton compiles each on its own.
    for tensors in ((rows, slots), (rows, slots, places)):
        expected = TorchKernel(kernel.pixels, CPU).assemble([Part(*tensors)], (2,))
        got = kernel.assemble([Part(*(tensor.to(kernel.device) for tensor in tensors))], (2,))
        if not torch.equal(got.cpu(), expected):
            raise BackendError(f"the {kernel.name} kernel gives wrong pixels on {kernel.device}")
    return kernel
