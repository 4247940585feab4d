"""An accelerator on which all work is done at once, so that only the host's part takes time."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch

from refgame._kernels.devices.accelerator import Accelerator

from . import StandInDriver


class _Done:
    """Serves as both a stream and an event."""

    def record_event(self) -> Self:
        return self

    def wait_event(self, event: Any) -> None: ...

    def query(self) -> bool:
        return True

    def synchronize(self) -> None: ...


class IdleGpu(Accelerator):
    torch_device = torch.device("cpu")

    def __init__(self, driver: StandInDriver) -> None:
        self._driver = driver
        super().__init__()

    def free_memory(self) -> int:
        return 1 << 30

    def new_stream(self) -> _Done:
        return _Done()

    def current_stream(self) -> _Done:
        return _Done()

    def stream_id(self) -> int:
        return self._driver.stream

    def on_stream(self, stream: Any) -> AbstractContextManager[object]:
        return nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.torch_device)

    def record_stream(self, tensor: torch.Tensor, stream: Any) -> None: ...

    def pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8)

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        target.numpy()[...] = source.numpy()
