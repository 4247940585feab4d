"""Gathers feature vectors, which keep their values."""

from collections.abc import Sequence

import torch

from .._system.buffers import BufferPool
from .kernel import Assembler, Part


class VectorGather(Assembler):
    name = "torch"

    def __init__(self) -> None:
        self._buffers = BufferPool()

    def assemble(
        self, parts: Sequence[Part], shape: tuple[int, ...], params: torch.Tensor | None = None
    ) -> torch.Tensor:
        first = parts[0].rows
        shape += (first.shape[1],)
        out = first.new_empty(shape) if first.is_cuda else self._buffers.lease(shape, first.dtype)
        flat = out.view(-1, shape[-1])
        for rows, slots, places in parts:
            if places is None:
                torch.index_select(rows, 0, slots, out=flat)
            else:
                flat.index_copy_(0, places, rows.index_select(0, slots))
        return out
