"""Rows that come from an array: vectors, or images that need no decoding."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._arrays import Bytes, Ints
from ..._images.resize import Resizer
from ..._images.row_format import RowFormat
from ..._kernels.located import RowType
from ..._runtime.forks import LIBRARIES
from .producer import BoxesFor, Filled, Producer

ReadRows = Callable[[Ints], NDArray[Any]]
"""Gives the array's rows of some sorted records."""
_BYTES_PER_CHUNK = 1 << 20


class CopyingProducer(Producer):
    """Copies rows as they are, but for their byte order."""

    name = "array"

    def __init__(self, read: ReadRows, row_type: RowType) -> None:
        self._read = read
        self.row_type = row_type
        self.chunk_size = max(1, _BYTES_PER_CHUNK // row_type.nbytes)

    def fill(self, records: Ints, out: Bytes) -> Filled:
        given = self._read(records)
        out.view(given.dtype.newbyteorder("=")).reshape(-1, *self.row_type.shape)[...] = given
        return Filled(records)


class ResizingProducer(Producer):
    """Fits images, which `read` gives as uint8 `[N, H, W, 1 or 3]`, to a row format."""

    name = "array"
    crops_per_chunk = 16

    def __init__(self, read: ReadRows, row_format: RowFormat) -> None:
        self._read = read
        self._row_format = row_format
        self._resizer = Resizer(row_format)
        self.row_type = RowType(row_format.shape)
        self.chunk_size = max(1, _BYTES_PER_CHUNK // self.row_type.nbytes)

    def fill(self, records: Ints, out: Bytes) -> Filled:
        images = self._read(records)
        rows = out.reshape(-1, *self.row_type.shape)
        if images.shape[1:3] == rows.shape[2:] and not self._row_format.resize:
            rows[...] = images.transpose(0, 3, 1, 2)
            return Filled(records)
        for row, image in zip(rows, images, strict=True):
            with LIBRARIES.entry():
                self._resizer.write(row, image)
        return Filled(records)

    def fill_crops(self, spans: Mapping[int, slice], boxes_for: BoxesFor, out: Bytes) -> Filled:
        records = np.array(list(spans))
        images = self._read(records)
        rows = out.reshape(-1, *self.row_type.shape)
        crops = max(span.stop for span in spans.values())
        boxes = boxes_for(np.tile(images.shape[1:3], (crops, 1)))
        for image, span in zip(images, spans.values(), strict=True):
            with LIBRARIES.entry():
                self._resizer.write_crops(rows[span], image, boxes[span].tolist())
        return Filled(records)
