"""An NVIDIA GPU. These lines run only on one, so they hold no logic."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from ..._runtime.buffers import CPU
from .accelerator import Accelerator, Stream
from .device import unfilled


class CudaDevice(Accelerator):
    """The primitives of `Accelerator`, in `torch.cuda`'s words."""

    out_of_memory = torch.cuda.OutOfMemoryError

    def __init__(self, index: int) -> None:
        self.torch_device = torch.device("cuda", index)
        self._index = index
        super().__init__()

    def free_memory(self) -> int:
        return torch.cuda.mem_get_info(self._index)[0]

    def as_current(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self._index)

    def new_stream(self) -> Stream:
        # torch hands out the same 32 streams of each priority in turn. One of the usual priority
        # could also be given to a graph's capture, which would then record our copies.
        return torch.cuda.Stream(self._index, priority=-1)  # type: ignore[no-untyped-call]

    def current_stream(self) -> Stream:
        return torch.cuda.current_stream(self._index)

    def stream_id(self) -> int:
        # As Triton and Inductor get it: no `Stream` object is built.
        return torch._C._cuda_getCurrentRawStream(self._index)

    def on_stream(self, stream: Any) -> AbstractContextManager[object]:
        return torch.cuda.stream(stream)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return unfilled(shape, dtype, self.torch_device)

    def record_stream(self, tensor: torch.Tensor, stream: Any) -> None:
        tensor.record_stream(stream)

    def pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device=CPU, pin_memory=True)

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        target.copy_(source, non_blocking=True)


def gpu_generator_state() -> torch.Tensor | None:
    """Only of this process's own GPU, since asking would start CUDA on every other."""
    is_used = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return torch.cuda.get_rng_state() if is_used else None


def restore_gpu_generator(state: torch.Tensor | None) -> None:
    if state is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state)
