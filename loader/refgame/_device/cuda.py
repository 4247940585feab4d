"""An NVIDIA GPU."""

from typing import Any

import torch
from numpy.typing import NDArray

from .._arrays import Bytes
from .._system.buffers import BufferPool
from .device import Device

_SHARE_OF_FREE_MEMORY = 0.2


class CudaDevice(Device):
    """Rows are copied on a stream of their own, so that the trainer's never waits behind them."""

    def __init__(self, index: int) -> None:
        self.torch_device = torch.device("cuda", index)
        self._copies = torch.cuda.Stream(index)  # type: ignore[no-untyped-call]

    def default_budget(self) -> int:
        return int(torch.cuda.mem_get_info(self.torch_device)[0] * _SHARE_OF_FREE_MEMORY)

    def allocate(self, size: int) -> torch.Tensor:
        # Under Lightning's validation this would be an inference tensor, closed to other threads.
        with torch.inference_mode(False), torch.cuda.stream(self._copies):
            return torch.empty(size, dtype=torch.uint8, device=self.torch_device)

    def write(self, target: torch.Tensor, rows: Bytes) -> None:
        with torch.cuda.stream(self._copies):
            target.copy_(torch.from_numpy(rows))

    def output(
        self, shape: tuple[int, ...], dtype: torch.dtype, buffers: BufferPool
    ) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.torch_device)

    def upload(self, *arrays: NDArray[Any]) -> list[torch.Tensor]:
        # torch keeps a pinned block from reuse until the copy has read it.
        pinned = (torch.from_numpy(array).pin_memory() for array in arrays)
        return [tensor.to(self.torch_device, non_blocking=True) for tensor in pinned]

    def current_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.torch_device)
