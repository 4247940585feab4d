"""Finds this process's rank and device."""

import os

import torch
import torch.distributed

from .._errors import BackendError, OptionError
from .._system.devices import CPU
from .._system.limits import environment_number


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None or world_size is None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            found = torch.distributed.get_rank(), torch.distributed.get_world_size()
        else:
            found = environment_number("RANK", 0), environment_number("WORLD_SIZE", 1)
        if rank is None:
            if world_size not in (None, 1) and found[1] == 1 and "RANK" not in os.environ:
                raise OptionError(f"world_size={world_size} needs a rank: pass one, or set RANK")
            rank = 0 if world_size == 1 else found[0]
        if world_size is None:
            world_size = found[1]
    if rank >= world_size:
        raise OptionError(f"rank must be below world_size; got {rank} and {world_size}")
    return rank, world_size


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


def _own_gpu() -> torch.device:
    index = torch.cuda.current_device()
    # Device 0 is also what a process has before it chooses. A launcher may show a rank one GPU.
    if index == 0 and "LOCAL_RANK" in os.environ:
        index = environment_number("LOCAL_RANK", 0) % torch.cuda.device_count()
    return torch.device("cuda", index)
