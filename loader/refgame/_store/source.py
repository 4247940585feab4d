"""Where a store's rows come from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import torch

from .._arrays import Ints


class Filled(NamedTuple):
    errors: Mapping[int, str] = {}
    """A message for each item that has no row."""
    decoded: int = 0
    fallbacks: int = 0
    notice: str | None = None
    """Something to warn of, once."""


class RowSource(Protocol):
    name: str
    row_shape: Sequence[int]
    dtype: torch.dtype
    chunk_size: int

    def fill(self, items: Ints, out: torch.Tensor) -> Filled:
        """Writes the row of `items[i]` to `out[i]`. Several threads may call this at once."""
