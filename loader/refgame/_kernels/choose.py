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
    expected = _bytes_of_trial(TorchKernel(kernel.output, HOST))
    if not all(map(torch.equal, _bytes_of_trial(kernel), expected)):
        raise BackendError(f"the {kernel.name} kernel gives wrong pixels on {kernel.device}")
    return kernel


def _bytes_of_trial(kernel: Kernel) -> list[torch.Tensor]:
    """Two steps, since a first launch compiles, and only the second goes the way of batches."""
    output = kernel.output
    size = row_format(output).kept_bytes if isinstance(output, Pixels) else output.nbytes
    rows = (np.arange(3 * size) * 7919 % 257).astype(np.uint8).reshape(3, -1)
    block = RowBlock(kernel.device.upload(rows), is_on_host=kernel.device is HOST)
    located = LocatedRows(block.addresses(np.array([[2, 0], [1, 2]])), [block])
    given = KernelInput(kernel.device, located, _trial_draws(output))
    return [kernel.run(given, step).cpu().flatten().view(torch.uint8) for step in range(2)]


def _trial_draws(output: Output) -> Draws:
    """For two steps of two images. Between them, they use every augmentation."""
    if not (isinstance(output, Pixels) and output.augment):
        return None
    _, height, width = row_format(output).shape
    one = Params(width - 1, -0.7, 0.2, 0.8, 1, width - 1, 0, height - 1, 1.2, 0.8, 1.3, 0.5, 0)
    draws = np.array([one, one._replace(gray=1)], np.float32)
    radius = blur_radius(output)
    if radius:
        taps = gaussian_taps(np.array([1.5, 0.5]), np.array([True, False]), radius)
        draws = np.concatenate([draws, taps], axis=-1, dtype=np.float32)
    return np.stack([draws, draws[::-1]])
