"""The few operations that differ between the CPU and CUDA."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

CPU = torch.device("cpu")


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Gives the array to the current stream without waiting for the device."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        # torch keeps the pinned block from reuse until the copy has read it.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor


def upload_slices(array: NDArray[Any], device: torch.device) -> Callable[[int], torch.Tensor]:
    """Uploads once, for cutting out each `array[i]` as a tensor with its own storage."""
    if device.type == "cuda":
        return partial(torch.select_copy, upload(np.ascontiguousarray(array), device), 0)
    return lambda index: torch.from_numpy(array[index].copy())


def host_twin(out: torch.Tensor) -> torch.Tensor:
    """Where the host writes rows that are meant for `out`: pinned memory, or `out` itself."""
    return torch.empty_like(out, device=CPU, pin_memory=True) if out.is_cuda else out


def send_rows(out: torch.Tensor, twin: torch.Tensor, which: int | slice) -> None:
    if twin is not out:
        out[which].copy_(twin[which], non_blocking=True)


def copy_rows(out: torch.Tensor, rows: torch.Tensor) -> None:
    if out.is_cuda:
        out.copy_(rows, non_blocking=True)
    else:
        # torch would start a team of OpenMP threads for each of our own.
        out.view(torch.uint8).numpy()[...] = rows.cpu().view(torch.uint8).numpy()


def current_stream(device: torch.device) -> torch.cuda.Stream | None:
    return torch.cuda.current_stream(device) if device.type == "cuda" else None


def keep_for_current_stream(tensor: torch.Tensor) -> None:
    """Keeps the allocator from reusing a freed tensor that the current stream still reads."""
    if tensor.is_cuda:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))


class Writer:
    """Allocates and writes rows away from the trainer's stream, so that neither waits."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = None
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        if self._stream is None:
            # NumPy asks for huge pages, which makes the first writes several times faster.
            memory = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
            return torch.from_numpy(memory).view(dtype).view(shape)
        # Under Lightning's validation this would be an inference tensor, closed to other threads.
        with torch.inference_mode(False), self._on_own_stream():
            return torch.empty(shape, dtype=dtype, device=self.device)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Whatever is written inside is complete afterwards, for every stream."""
        with self._on_own_stream():
            yield
        if self._stream is not None:
            self._stream.synchronize()

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        if self._stream is None:
            yield
        else:
            with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
                yield
