"""The interface of all that makes rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import torch

from ..._arrays import Bytes, Flags, Ints
from ..._kernels.devices.accelerator import Accelerator
from ..._kernels.located import RowType

Making = Literal["decoded", "fetched", "copied"]
"""How a source's rows are made."""
BoxesFor = Callable[[Ints], Ints]
"""From the `(height, width)` of each crop's image to its `(top, left, height, width)`."""


class DeviceRows(NamedTuple):
    """Rows that were made on an accelerator, in its allocated memory."""

    places: Ints
    """The places in the call's `out` that they stand for."""
    rows: torch.Tensor
    device: Accelerator


class Filled(NamedTuple):
    """What one call of `fill` did."""

    records: Ints
    """Whose rows it wrote, in their order from the front."""
    errors: Mapping[int, str] = {}
    """A message for each record that cannot be read."""
    counts: Mapping[str, int] = {}
    """What to add to a loader's `stats`."""
    notices: Mapping[str, str] = {}
    """What to warn of, once for each topic."""
    is_shared: bool = False
    """Whether the rows can be read where they lie, so that a copy in RAM would only waste it."""
    on_device: Sequence[DeviceRows] = ()
    """Further rows, which are not among `records`."""


class Producer(ABC):
    """Makes one row for each record: by decoding it, copying it or fetching it.

    Rows are plain bytes. They are made in host memory, unless the producer was asked for an
    accelerator's and can make them there.
    """

    name: str
    row_type: RowType
    chunk_size: int
    """How many records one call should get."""
    most_chunk_size = 1
    """How many it may get while every helper has work, as keeping a chunk has a fixed cost."""
    cache_key: Mapping[str, str] = {}
    """All that shapes a row, beside its record. Without it, rows stay out of the disk cache."""
    groups = 1
    """Into how many parts `grouped` splits records."""
    least_chunk_size = 1
    """How many records make a call worth its cost."""
    crops_per_chunk: int | None = None
    """How many crops one call of `fill_crops` should get. By default, `chunk_size`."""
    shares_calls = False
    """Whether one call for both players' rows costs much less than one for each."""
    scenes: Ints | None = None
    """Each record's scene, if the rows of one scene cost much less in one call than in several."""
    holders: Ints | None = None
    """If records have equal rows: for each record, the one that holds the row for them all."""

    @abstractmethod
    def fill(self, records: Ints, out: Bytes) -> Filled:
        """Writes rows to `out`, which is `[records, bytes]`. Threads may call this at once."""

    def fill_crops(self, spans: Mapping[int, slice], boxes_for: BoxesFor, out: Bytes) -> Filled:
        """Writes crops of each record's original image to its span of `out`.

        A source whose producer never sees the originals refuses such pixels in `require`.
        """
        raise TypeError(f"{type(self).__name__} has no original images to crop")

    def release(self) -> None:
        """Gives its working memory back, as no more rows are wanted for now."""
        return

    def grouped(self, records: Ints) -> list[Ints]:
        """The records in parts that should not share a call, each in the order given."""
        return [records]

    def holders_of(self, records: Ints) -> Ints:
        return records if self.holders is None else self.holders[records]

    def row_numbers(self, records: Ints, draw_seeds: Callable[[], Ints]) -> Ints:
        """What to ask a store for. A producer that makes a new row for each use draws seeds."""
        return records

    def record_of(self, number: int) -> int:
        """The source's record behind one of the `row_numbers`."""
        return number


def close_gaps(out: Bytes, is_written: Flags) -> None:
    """Moves the rows that were written to the front, where `Filled` says that they are."""
    if not is_written.all():
        out[: is_written.sum()] = out[: len(is_written)][is_written]
