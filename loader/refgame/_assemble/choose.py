"""Picks the fastest kernel that works on a device."""

import importlib.util
import math

import numpy as np
import torch

from .._errors import BackendError, warn
from .._pixels import Pixels, row_format
from .._system.devices import CPU
from .augmenting import Params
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
    shape = (3, *row_format(kernel.pixels).shape)
    levels = np.arange(math.prod(shape)) * 7919 % 257
    rows = torch.from_numpy(levels.astype(np.uint8).reshape(shape))
    slots, places = (torch.tensor(numbers, device=CPU) for numbers in ([2, 0], [1, 0]))
    params = None
    if kernel.pixels.augment:
        _, _, height, width = shape
        drawn = Params(
            width - 1, -0.7, 0.2, 0.8, 1, width - 1, 0, height - 1, 1.2, 0.8, 1.3, 0.5, 0
        )
        params = torch.tensor([drawn, drawn._replace(gray=1)], dtype=torch.float32, device=CPU)
    # With and without places, as Triton compiles each on its own.
    for tensors in ((rows, slots), (rows, slots, places)):
        expected = TorchKernel(kernel.pixels, CPU).assemble([Part(*tensors)], (2,), params)
        part = Part(*(tensor.to(kernel.device) for tensor in tensors))
        got = kernel.assemble([part], (2,), None if params is None else params.to(kernel.device))
        if not torch.equal(got.cpu(), expected):
            raise BackendError(f"the {kernel.name} kernel gives wrong pixels on {kernel.device}")
    return kernel
