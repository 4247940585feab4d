"""Where a store's rows come from."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, Protocol

import torch

from .._arrays import Ints
from .._decode.choose import DecoderName
from .._decode.row_format import RowFormat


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


class Origin(Protocol):
    """Where a catalog's items are: files, an array or a service."""

    @property
    def holds_vectors(self) -> bool: ...

    def variant(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device
    ) -> Hashable:
        """Equal for options that give the same rows."""

    def source(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device, threads: int
    ) -> RowSource: ...
