"""Rows that come from an array: features, or images that need no decoding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays import Bytes, Ints
from ..._images.resize import RGB, resize, write_row
from ..._images.row_format import RowFormat
from ..._kernels.located import LocatedRows, RowBlock, RowType, read_only_tensor
from ..._runtime.forks import LIBRARIES
from ..._sources.arrays import ArraySource
from ..tiers.tier import Tier
from .producer import Filled, Producer

_BYTES_PER_CHUNK = 1 << 20


class ArrayProducer(Producer):
    """Copies features as they are, and fits images to a row format."""

    name = "array"

    def __init__(self, source: ArraySource, row_format: RowFormat) -> None:
        self._source, self._row_format = source, row_format
        kept = RowType(source.data.shape[1:], source.dtype)
        self.row_type = RowType(row_format.shape) if source.holds_images else kept
        self.chunk_size = max(1, _BYTES_PER_CHUNK // self.row_type.nbytes)

    def fill(self, records: Ints, out: Bytes) -> Filled:
        given = self._source.read(records)
        rows = out.view(given.dtype.newbyteorder("=")).reshape(-1, *self.row_type.shape)
        if self._source.holds_images:
            self._fit(np.broadcast_to(given, (*given.shape[:3], 3)), rows)
        else:
            rows[...] = given
        return Filled(records)

    def _fit(self, images: NDArray[Any], rows: Bytes) -> None:
        if images.shape[1:3] == rows.shape[2:] and not self._row_format.resize:
            rows[...] = images.transpose(0, 3, 1, 2)
            return
        for row, image in zip(rows, images, strict=True):
            with LIBRARIES.entry():
                write_row(row, self._row_format, *resize(image.copy(), self._row_format), RGB)


class ArrayTier(Tier):
    """An array in RAM whose rows already are what a kernel reads, so that they need no copy."""

    def __init__(self, data: NDArray[Any]) -> None:
        self._block = RowBlock(read_only_tensor(data.reshape(len(data), -1).view(np.uint8)))

    @staticmethod
    def suits(source: ArraySource) -> bool:
        data = source.data
        is_plain = isinstance(data, np.ndarray) and data.flags.c_contiguous and data.dtype.isnative
        # A mapped file may be slow to read, so helpers copy its rows ahead of time.
        return is_plain and not (source.holds_images or source.is_mapped)

    def locate(self, records: Ints) -> LocatedRows:
        return LocatedRows(self._block.addresses(records), [self._block])

    def is_empty(self) -> bool:
        return False

    def offer(self, records: Ints, rows: Bytes) -> int:
        return 0
