"""The interface of all devices, and the host's own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..._arrays import Bytes
from ..._runtime.buffers import CPU, BufferPool, fresh_pages
from ..._runtime.limits import share_of_free_memory
from ..._runtime.locks import cached_property

_SHARE_OF_FREE_RAM = 0.25


class Device(ABC):
    """Where batches arrive: the host, or an accelerator with memory of its own."""

    torch_device: torch.device
    out_of_memory: type[Exception] = MemoryError

    @property
    def base(self) -> "Device":
        """The device that keeps the rows and runs the kernels for this one."""
        return self

    @abstractmethod
    def default_budget(self) -> int:
        """The bytes of rows that a catalog may keep here, unless the user says otherwise."""

    @abstractmethod
    def allocate(self, size: int) -> torch.Tensor:
        """Bytes for rows, which any thread may `write` to."""

    @abstractmethod
    def write(self, target: torch.Tensor, rows: Bytes | torch.Tensor) -> None:
        """Copies rows into allocated memory: an array from the host, or a tensor from here."""

    @abstractmethod
    def output(
        self, shape: tuple[int, ...], dtype: torch.dtype, buffers: BufferPool
    ) -> torch.Tensor:
        """An unfilled tensor for a batch."""

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> torch.Tensor:
        """A small array as a tensor for the current stream. It does not wait for the device."""

    @abstractmethod
    def cut(self, upload: "Upload", step: int) -> Sequence[torch.Tensor]:
        """Each array's `[step]` as a tensor."""

    def deliver(self, tensor: torch.Tensor) -> torch.Tensor:
        """Brings a tensor here from `base`."""
        return tensor

    def as_current(self) -> AbstractContextManager[object]:
        """Makes it this thread's device, which is the one that a kernel is launched on."""
        return nullcontext()

    def stream_id(self) -> int:
        """The driver's handle of this thread's current stream. It is quick."""
        return 0

    def drop_buffers(self) -> None:
        """Lets go of the idle buffers that rows travel through."""
        return

    def __str__(self) -> str:
        return str(self.torch_device)


class Upload:
    """The small arrays of many batches, which go to a device together when first needed.

    Each stream gets a copy of its own, so that it need not wait for the stream that came first.
    """

    def __init__(self, device: Device, *arrays: NDArray[Any]) -> None:
        # Kernels see only pointers, so this is where their arrays are made contiguous.
        self.arrays = [np.ascontiguousarray(array) for array in arrays]
        self._device = device
        self._tensors: dict[int, list[torch.Tensor]] = {}
        self.cuts: dict[int, list[Sequence[torch.Tensor]]] = {}
        """For each stream, the tensors of each step. Only an accelerator cuts them ahead."""

    @cached_property
    def host_pointers(self) -> list[tuple[int, int]]:
        """Where each array starts, and the bytes from one step to the next."""
        return [(array.ctypes.data, array[0].nbytes) for array in self.arrays]

    def tensors(self) -> list[torch.Tensor]:
        stream = self._device.stream_id()
        if stream not in self._tensors:
            self._tensors[stream] = [self._device.upload(array) for array in self.arrays]
        return self._tensors[stream]

    def adopt(self, tensors: list[torch.Tensor]) -> None:
        """Takes the arrays as they came with another copy, for the current stream."""
        self._tensors[self._device.stream_id()] = tensors


class _Host(Device):
    torch_device = CPU

    def default_budget(self) -> int:
        return int(share_of_free_memory() * _SHARE_OF_FREE_RAM)

    def allocate(self, size: int) -> torch.Tensor:
        return torch.from_numpy(fresh_pages(size))

    def write(self, target: torch.Tensor, rows: Bytes | torch.Tensor) -> None:
        # torch would start a team of OpenMP threads for each of our own.
        target.numpy()[...] = rows

    def output(
        self, shape: tuple[int, ...], dtype: torch.dtype, buffers: BufferPool
    ) -> torch.Tensor:
        return buffers.lease(shape, dtype)

    def upload(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(array)

    def cut(self, upload: Upload, step: int) -> Sequence[torch.Tensor]:
        return [torch.from_numpy(array[step]) for array in upload.arrays]


HOST: Device = _Host()


class CopyOfHost(_Host):
    """A GPU for which we have no kernel, such as Apple's or Intel's. It gets the host's batches."""

    def __init__(self, torch_device: torch.device) -> None:
        self.torch_device = torch_device

    @property
    def base(self) -> Device:
        return HOST

    def upload(self, array: NDArray[Any]) -> torch.Tensor:
        return self.deliver(torch.from_numpy(array))

    def cut(self, upload: Upload, step: int) -> Sequence[torch.Tensor]:
        return [self.upload(array[step]) for array in upload.arrays]

    def deliver(self, tensor: torch.Tensor) -> torch.Tensor:
        # Apple's GPUs have no 64-bit floats, and rounding them would change the user's values.
        if self.torch_device.type == "mps" and tensor.dtype in (torch.float64, torch.complex128):
            return tensor
        return tensor.to(self.torch_device)


def unfilled(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """As `torch.empty`, which under deterministic algorithms would first fill it with NaN."""
    if not torch.are_deterministic_algorithms_enabled():
        return torch.empty(shape, dtype=dtype, device=device)
    storage = torch.UntypedStorage(math.prod(shape) * dtype.itemsize, device=device)  # type: ignore[no-untyped-call]
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape)  # type: ignore[call-overload,no-any-return]
