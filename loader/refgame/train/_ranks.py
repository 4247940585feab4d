"""Talks to the other ranks, if there are any."""

from typing import Any, TypeVar

import torch.distributed

from .._errors import BackendError
from .._runtime.launchers import find_rank

Value = TypeVar("Value")


def own_rank() -> int:
    return find_rank(None, None)[0]


def from_all_ranks(value: Value) -> list[Value]:
    """Each rank's value, in their order. Every rank must call this."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        _, world_size = find_rank(None, None)
        if world_size > 1:
            raise BackendError(
                f"WORLD_SIZE is {world_size}, but the ranks cannot reach each other: call "
                "torch.distributed.init_process_group first"
            )
        return [value]
    values: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values
