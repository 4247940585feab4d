"""The interface of all devices, and the host's own."""

from abc import ABC, abstractmethod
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
    """Where batches are written: the host, or an accelerator with memory of its own."""

    torch_device: torch.device
    out_of_memory: type[Exception] = MemoryError

    @abstractmethod
    def default_budget(self) -> int:
        """The bytes of rows that a catalog may keep here, unless the user says otherwise."""

    @abstractmethod
    def allocate(self, size: int) -> torch.Tensor:
        """Bytes for rows, which any thread may `write` to."""

    @abstractmethod
    def write(self, target: torch.Tensor, rows: Bytes) -> None:
        """Copies rows from the host into allocated memory."""

    @abstractmethod
    def output(
        self, shape: tuple[int, ...], dtype: torch.dtype, buffers: BufferPool
    ) -> torch.Tensor:
        """An unfilled tensor for a batch."""

    @abstractmethod
    def upload(self, *arrays: NDArray[Any]) -> list[torch.Tensor]:
        """Small arrays as tensors for the current stream, without waiting for the device."""

    @abstractmethod
    def cut(self, arrays: "Upload", step: int) -> list[torch.Tensor]:
        """Each array's `[step]`, as a tensor with storage of its own."""

    def __str__(self) -> str:
        return str(self.torch_device)

    def as_current(self) -> AbstractContextManager[object]:
        """Makes it this thread's device, which is the one that a kernel is launched on."""
        return nullcontext()

    def stream_id(self) -> int:
        """Tells this thread's current stream from the device's others. It is quick."""
        return 0

    def drop_buffers(self) -> None:
        """Lets go of the idle buffers that rows travel through."""
        return


class Upload:
    """The small arrays of many batches, which go to a device together when first needed."""

    def __init__(self, device: Device, *arrays: NDArray[Any]) -> None:
        # Kernels see only pointers, so this is where their arrays are made contiguous.
        self.arrays, self._device = list(map(np.ascontiguousarray, arrays)), device
        self._stream: int | None = None
        self._tensors: list[torch.Tensor] = []
        self.cuts: dict[tuple[int, int], list[torch.Tensor]] | None = None
        """What an accelerator has cut ahead of time, by stream and step."""

    @cached_property
    def host_pointers(self) -> list[tuple[int, int]]:
        """Where each array starts, and the bytes from one step to the next."""
        return [(array.ctypes.data, array[0].nbytes) for array in self.arrays]

    def tensors(self) -> list[torch.Tensor]:
        # Another stream gets a copy of its own, and so need not wait for the first.
        if (stream := self._device.stream_id()) != self._stream:
            self._tensors, self._stream = self._device.upload(*self.arrays), stream
        return self._tensors

    def adopt(self, tensors: list[torch.Tensor]) -> None:
        """Takes the arrays as they came with another copy, for the current stream."""
        self._tensors, self._stream = tensors, self._device.stream_id()


class _Host(Device):
    torch_device = CPU

    def default_budget(self) -> int:
        return int(share_of_free_memory() * _SHARE_OF_FREE_RAM)

    def allocate(self, size: int) -> torch.Tensor:
        return torch.from_numpy(fresh_pages(size))

    def write(self, target: torch.Tensor, rows: Bytes) -> None:
        # torch would start a team of OpenMP threads for each of our own.
        target.numpy()[...] = rows

    def output(
        self, shape: tuple[int, ...], dtype: torch.dtype, buffers: BufferPool
    ) -> torch.Tensor:
        return buffers.lease(shape, dtype)

    def upload(self, *arrays: NDArray[Any]) -> list[torch.Tensor]:
        return [torch.from_numpy(array) for array in arrays]

    def cut(self, arrays: Upload, step: int) -> list[torch.Tensor]:
        return [torch.from_numpy(array[step]) for array in arrays.arrays]


HOST: Device = _Host()
