"""Where a store's rows come from."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch

from .._arrays import Ints
from .._decode.choose import DecoderName
from .._decode.row_format import RowFormat

if TYPE_CHECKING:
    from .._cache.rows import RowCache


class Filled(NamedTuple):
    records: Ints
    """Whose rows were written, in order from the front. Those from the disk cache come first."""
    errors: Mapping[int, str] = {}
    """A message for each other record."""
    decoded: int = 0
    fallbacks: int = 0
    from_disk: int = 0
    downloaded: int = 0
    notices: Mapping[str, str] = {}
    """What to warn of, once for each topic."""


class RowSource(ABC):
    name: str
    row_shape: Sequence[int]
    chunk_size: int
    """How many rows one call should get."""
    dtype = torch.uint8
    disk: "RowCache | None" = None

    @abstractmethod
    def fill(self, records: Ints, out: torch.Tensor) -> Filled:
        """Writes the records' rows to `out`. Several threads may call this at once."""


class Origin(Protocol):
    """Where a catalog's records are: files, an array or a service."""

    @property
    def holds_vectors(self) -> bool: ...

    def __len__(self) -> int: ...

    def variant(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device
    ) -> Hashable:
        """Equal for options that give the same rows."""

    def require(self, decoder: DecoderName, row_format: RowFormat) -> None:
        """Raises if such rows cannot be had."""

    def source(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device, threads: int
    ) -> RowSource: ...
