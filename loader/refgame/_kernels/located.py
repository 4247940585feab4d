"""What rows are, and where they lie in memory."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrays import Bytes, Flags, Ints


class RowType(NamedTuple):
    """All that tiers, the disk cache and the wire know of a row."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.uint8

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')} {list(self.shape)}"


class RowsChanged(Exception):
    """Located rows may no longer be what they were, so they must be requested again."""


class RowBlock:
    """Rows side by side, as a `[rows, bytes]` tensor. Holding the block keeps its memory."""

    can_change = False
    """Whether others can write to it. Only one tier of a store may have such blocks."""
    is_stale = False
    is_passing = False

    def __init__(self, rows: torch.Tensor, is_on_host: bool = True) -> None:
        self.rows = rows
        self.is_on_host = is_on_host
        self.start = rows.data_ptr()

    def addresses(self, slots: Ints) -> Ints:
        return self.start + self.rows.shape[1] * slots

    def holds(self, addresses: Ints) -> Flags:
        return (addresses >= self.start) & (addresses < self.start + self.rows.nbytes)

    def __enter__(self) -> None:
        """Keeps writers out while a kernel reads. Raises `RowsChanged` if one has been there."""

    def __exit__(self, *_: object) -> None: ...

    def confirm(self) -> None:
        """Raises `RowsChanged` if a writer has been there."""


class PassingBlock(RowBlock):
    """Rows on an accelerator that no tier keeps. They live only as long as batches need them."""

    is_passing = True

    def __init__(self, rows: torch.Tensor) -> None:
        super().__init__(rows, is_on_host=False)


class LocatedRows(NamedTuple):
    """An address for each record, or 0 where it has no row, and the blocks that they point into.

    A kernel reads addresses, so it is the same to it which tier holds a row.
    """

    addresses: Ints
    blocks: Sequence[RowBlock]

    def by_block(self) -> Iterator[tuple[RowBlock, Ints, Ints]]:
        """Each block that is used, with places among the flattened addresses and their slots."""
        flat = self.addresses.ravel()
        order = np.argsort(flat)
        for block in self.blocks:
            first, end = flat.searchsorted(
                [block.start, block.start + block.rows.nbytes], sorter=order
            )
            places = order[first:end]
            if len(places):
                yield block, places, (flat[places] - block.start) // block.rows.shape[1]


def read_only_tensor(rows: Bytes) -> torch.Tensor:
    """torch takes only memory that claims to be writable. Kernels never write to their rows."""
    memory: Any = (ctypes.c_uint8 * rows.size).from_address(rows.ctypes.data)
    memory.owner = rows
    return torch.from_numpy(np.frombuffer(memory, np.uint8).reshape(rows.shape))
