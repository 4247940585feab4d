"""Rows that are crops of the original images: one for each draw, and never kept."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ..._arrays import Bytes, Ints
from ..._images.header import Encoded
from ..._images.resize import RGB, write_crops
from ..._images.row_format import RowFormat
from ..._kernels.located import RowType
from ..._runtime.forks import LIBRARIES
from ..._sources.arrays import ArraySource
from .decoding import DecodingProducer
from .producer import Filled, Producer

SEED_BITS = 32
Boxes = Callable[[Ints, Ints], Ints]
"""From crops' seeds and their images' `(height, width)` to `(top, left, height, width)`."""
_ARRAY_CROPS_PER_CHUNK = 16


def crop_numbers(records: Ints, seeds: Ints) -> Ints:
    """What a store is asked for in place of records. Each number says all that makes its row."""
    return records.astype(np.int64) << SEED_BITS | seeds


class CroppingProducer(Producer):
    """Cuts and resizes a box for each of the `crop_numbers`.

    A store sorts those numbers, so all crops of an image come together, and share its decoding.
    """

    shares_calls = True

    def __init__(
        self, images: DecodingProducer | ArraySource, row_format: RowFormat, boxes: Boxes
    ) -> None:
        self._images, self._row_format, self._boxes = images, row_format, boxes
        self.row_type = RowType(row_format.shape)
        self.name, self.chunk_size = "array", _ARRAY_CROPS_PER_CHUNK
        if isinstance(images, DecodingProducer):
            self.name, self.chunk_size = images.name, images.chunk_size

    def record_of(self, number: int) -> int:
        return number >> SEED_BITS

    def fill(self, records: Ints, out: Bytes) -> Filled:
        numbers, (records, seeds) = records, np.divmod(records, 1 << SEED_BITS)
        distinct, starts, counts = np.unique(records, return_index=True, return_counts=True)
        spans = {int(at): slice(at, at + count) for at, count in zip(starts, counts, strict=True)}
        if isinstance(self._images, ArraySource):
            images, rows = self._images.read(distinct), out.reshape(-1, *self.row_type.shape)
            boxes = self._boxes(seeds, np.tile(images.shape[1:3], (len(seeds), 1)))
            for image, span in zip(images, spans.values(), strict=True):
                picture = np.broadcast_to(image, (*image.shape[:2], 3))
                with LIBRARIES.entry():
                    write_crops(rows[span], self._row_format, picture, boxes[span].tolist(), RGB)
            return Filled(numbers)

        wanted = dict(zip(spans, distinct.tolist(), strict=True))
        filled = self._images.decode(wanted, out, partial(self._with_boxes, seeds, spans))
        if not (is_good := np.isin(records, filled.records)).all():
            out[: is_good.sum()] = out[: len(numbers)][is_good]
        errors = {bad: filled.errors[self.record_of(bad)] for bad in numbers[~is_good].tolist()}
        return filled._replace(records=numbers[is_good], errors=errors)

    def _with_boxes(
        self, seeds: Ints, spans: Mapping[int, slice], images: Mapping[int, Encoded]
    ) -> dict[int, Encoded]:
        sizes = np.ones((len(seeds), 2), np.int64)
        for place, image in images.items():
            sizes[spans[place]] = image.upright_size
        boxes = self._boxes(seeds, sizes).tolist()
        return {place: one._replace(boxes=boxes[spans[place]]) for place, one in images.items()}
