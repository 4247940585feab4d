"""Picks the fastest kernel that works on a device."""

import importlib.util

import numpy as np
import torch

from .._errors import BackendError, warn
from .._pixels import Pixels, row_format
from .._runtime.buffers import BufferPool
from .augmenting import Params, blur_radius, gaussian_taps
from .devices.device import HOST, Device
from .kernel import Draws, Kernel, KernelInput, Output
from .located import LocatedRows, RowBlock
from .reference import TorchKernel


def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def make_kernel(
    output: Output, device: Device, threads: int, buffers: BufferPool | None = None
) -> Kernel:
    """On the host, its tensors come from `buffers`, by default from a pool of its own."""
    if device is HOST or has_triton():
        try:
            kernel = make_fast_kernel(output, device, threads, buffers)
            return kernel if device is HOST else checked(kernel)
        except Exception as error:  # Compilers and drivers raise many kinds.
            warn(f"assembling with plain torch, as the {device} kernel fails: {error}")
    return TorchKernel(output, device, buffers)


def make_fast_kernel(
    output: Output, device: Device, threads: int, buffers: BufferPool | None = None
) -> Kernel:
    if device is HOST:
        from .cpu.launch import CpuKernel

        return CpuKernel(output, threads, buffers)
    from .triton.launch import TritonKernel

    return TritonKernel(output, device)


def checked(kernel: Kernel) -> Kernel:
    """The kernel, if it gives the same bits as plain torch on the CPU."""
    output = kernel.output
    stored = row_format(output) if isinstance(output, Pixels) else output
    size = row_format(output).kept_bytes if isinstance(output, Pixels) else output.nbytes
    rows = (np.arange(3 * size) * 7919 % 257).astype(np.uint8).reshape(3, -1)
    draws: Draws = None
    if isinstance(output, Pixels) and output.augment:
        _, height, width = stored.shape
        one = Params(width - 1, -0.7, 0.2, 0.8, 1, width - 1, 0, height - 1, 1.2, 0.8, 1.3, 0.5, 0)
        draws = np.array([[one, one._replace(gray=1)]], np.float32)
        if radius := blur_radius(output):
            taps = gaussian_taps(np.array([1.5, 0.5]), np.array([True, False]), radius)
            draws = np.concatenate([draws, taps[None]], axis=-1, dtype=np.float32)

    def result(tried: Kernel) -> torch.Tensor:
        block = RowBlock(tried.device.upload(rows)[0], tried.device is HOST)
        located = LocatedRows(block.addresses(np.array([[2, 0]])), [block])
        out = tried.start(KernelInput(tried.device, located, draws))()
        return out.cpu().flatten().view(torch.uint8)

    if not torch.equal(result(kernel), result(TorchKernel(output, HOST))):
        raise BackendError(f"the {kernel.name} kernel gives wrong pixels on {kernel.device}")
    return kernel
