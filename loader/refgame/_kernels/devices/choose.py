"""Finds the device that the user means."""

from collections.abc import Iterator
from functools import cache

import torch

from ..._errors import BackendError, OptionError
from ..._runtime.buffers import CPU
from ..._runtime.launchers import local_rank
from .cuda import CudaDevice
from .device import HOST, Device


def parse_device(device: str | torch.device) -> torch.device | None:
    """Checks the option without starting CUDA. `None` stands for "auto"."""
    if device == "auto":
        return None
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    if parsed is None or parsed.type not in ("cpu", "cuda"):
        raise OptionError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}")
    if parsed.type == "cpu":
        return CPU
    if (parsed.index or 0) >= (count := torch.cuda.device_count()):
        raise BackendError(
            f"device={str(parsed)!r} is missing: torch {torch.__version__} finds {count} CUDA "
            "devices. Use device='auto' or 'cpu'"
        )
    return parsed


def find_device(device: torch.device | None) -> torch.device:
    if device is None:
        return _own_gpu() if torch.cuda.is_available() else CPU
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def list_gpus() -> Iterator[tuple[torch.device, str, int]]:
    """Each GPU, with its name and its free bytes."""
    for index in range(torch.cuda.device_count()):
        free, _ = torch.cuda.mem_get_info(index)
        yield torch.device("cuda", index), torch.cuda.get_device_name(index), free


def current_gpu() -> torch.device | None:
    return find_device(torch.device("cuda")) if torch.cuda.is_available() else None


def _own_gpu() -> torch.device:
    index = torch.cuda.current_device()
    # Device 0 is also what a process has before it chooses. A launcher may show a rank one GPU.
    if index == 0 and (place := local_rank()):
        index = place % torch.cuda.device_count()
    return torch.device("cuda", index)


@cache
def device_at(found: torch.device) -> Device:
    return HOST if found.type == "cpu" else CudaDevice(found.index)
