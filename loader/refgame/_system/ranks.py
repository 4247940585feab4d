"""Finds this process's rank."""

import os

import torch.distributed

from .._errors import OptionError
from .limits import environment_number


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
