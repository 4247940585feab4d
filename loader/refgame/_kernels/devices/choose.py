"""Finds the device that the user means."""

from collections.abc import Iterator
from functools import cache

import torch

from ..._errors import BackendError, OptionError
from ..._runtime.buffers import CPU
from ..._runtime.launchers import local_rank
from .cuda import CudaDevice
from .device import HOST, CopyOfHost, Device

_KINDS = ("cpu", "cuda", "mps", "xpu")


def parse_device(device: str | torch.device) -> torch.device | None:
    """Checks the option without starting a GPU. `None` stands for "auto"."""
    if device == "auto":
        return None
    try:
        parsed = torch.device(device)
    except (RuntimeError, TypeError):
        parsed = None
    if parsed is None or parsed.type not in _KINDS:
        raise OptionError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N', 'mps' or 'xpu'; got {device!r}"
        )
    if parsed.type == "cpu":
        return CPU
    count = torch.get_device_module(parsed).device_count()
    if (parsed.index or 0) >= count:
        raise BackendError(
            f"device={str(parsed)!r} is missing: torch {torch.__version__} finds {count} "
            f"{parsed.type.upper()} devices. Use device='auto' or 'cpu'"
        )
    return parsed


def find_device(device: torch.device | None) -> torch.device:
    """With its index. For `None`, this rank's GPU if there is one."""
    if device is None:
        return _own_gpu() or CPU
    if device.type != "cpu" and device.index is None:
        return torch.device(device.type, torch.accelerator.current_device_index())
    return device


def list_gpus() -> Iterator[tuple[torch.device, str, int]]:
    """Each GPU, with its name and its free bytes."""
    for index in range(torch.cuda.device_count()):
        free, _ = torch.cuda.mem_get_info(index)
        yield torch.device("cuda", index), torch.cuda.get_device_name(index), free


def current_gpu() -> torch.device | None:
    return find_device(torch.device("cuda")) if torch.cuda.is_available() else None


def _own_gpu() -> torch.device | None:
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if gpu is None or gpu.type not in _KINDS:
        return None
    index = torch.accelerator.current_device_index()
    place = local_rank()
    # Device 0 is also what a process has before it chooses. A launcher may show a rank one GPU.
    if index == 0 and place:
        index = place % torch.accelerator.device_count()
    return torch.device(gpu.type, index)


@cache
def device_at(found: torch.device) -> Device:
    if found.type == "cpu":
        return HOST
    if found.type == "cuda":
        return CudaDevice(found.index)
    return CopyOfHost(found)
