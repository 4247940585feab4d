"""Rows that come from an array: feature vectors, or images that need no decoding."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import Ints
from .._decode.choose import DecoderName
from .._decode.resize import RGB, resize, write_row
from .._decode.row_format import RowFormat
from .._system.devices import copy_rows
from .source import Filled, RowSource

_BYTES_PER_CHUNK = 1 << 20


@dataclass(frozen=True, eq=False)
class ArrayOrigin:
    data: NDArray[Any]
    """Images as `[N, H, W, 1 or 3]`, or vectors as `[N, D]`: bfloat16 ones as their bits."""
    dtype: torch.dtype

    @property
    def holds_vectors(self) -> bool:
        return self.data.ndim == 2

    def __len__(self) -> int:
        return len(self.data)

    def variant(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device
    ) -> Hashable:
        return None if self.holds_vectors else row_format

    def require(self, decoder: DecoderName, row_format: RowFormat) -> None:
        """Any will do, since nothing is decoded."""

    def source(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device, threads: int
    ) -> RowSource:
        return _ArrayRows(self, row_format)


class _ArrayRows(RowSource):
    name = "array"

    def __init__(self, origin: ArrayOrigin, row_format: RowFormat) -> None:
        self._origin, self._row_format = origin, row_format
        self.dtype = origin.dtype
        vectors = origin.holds_vectors
        self.row_shape: Sequence[int] = origin.data.shape[1:] if vectors else row_format.shape
        row_bytes = origin.data[0].nbytes if vectors else row_format.nbytes
        self.chunk_size = max(1, _BYTES_PER_CHUNK // row_bytes)

    def fill(self, records: Ints, out: torch.Tensor) -> Filled:
        rows = self._origin.data[records]
        if not self._origin.holds_vectors:
            rows = self._fit(np.broadcast_to(rows, (*rows.shape[:3], 3)))
        native = np.array(rows, rows.dtype.newbyteorder("="), order="C")
        copy_rows(out, torch.from_numpy(native).view(self.dtype))
        return Filled(records)

    def _fit(self, images: NDArray[Any]) -> NDArray[Any]:
        row_format = self._row_format
        if images.shape[1:3] == row_format.shape[1:]:
            return images.transpose(0, 3, 1, 2)
        rows = np.empty((len(images), *row_format.shape), np.uint8)
        for row, image in zip(rows, images, strict=True):
            write_row(row, row_format, *resize(image.copy(), row_format), RGB)
        return rows
