"""Rows that are crops of the original images: one for each draw, and never kept."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._arrays import Bytes, Ints
from .producer import Filled, Producer, close_gaps

SEED_BITS = 32
Boxes = Callable[[Ints, Ints], Ints]
"""From crops' seeds and their images' `(height, width)` to `(top, left, height, width)`."""


class CroppingProducer(Producer):
    """Has another producer cut and resize a box for each row.

    A row's number holds its record above its seed, and so says all that makes the row. A store
    sorts those numbers, so all crops of an image come together, and share its decoding.
    """

    shares_calls = True

    def __init__(self, images: Producer, boxes: Boxes) -> None:
        self._images = images
        self._boxes = boxes
        self.name = images.name
        self.row_type = images.row_type
        self.chunk_size = images.crops_per_chunk or images.chunk_size

    def row_numbers(self, records: Ints, draw_seeds: Callable[[], Ints]) -> Ints:
        return records.astype(np.int64) << SEED_BITS | draw_seeds()

    def record_of(self, number: int) -> int:
        return number >> SEED_BITS

    def fill(self, records: Ints, out: Bytes) -> Filled:
        numbers = records
        records, seeds = np.divmod(numbers, 1 << SEED_BITS)
        distinct, starts, counts = np.unique(records, return_index=True, return_counts=True)
        spans = map(slice, starts.tolist(), (starts + counts).tolist())
        wanted = dict(zip(distinct.tolist(), spans, strict=True))
        filled = self._images.fill_crops(wanted, partial(self._boxes, seeds), out)

        is_written = np.isin(records, filled.records)
        close_gaps(out, is_written)
        bad = numbers[np.isin(records, list(filled.errors))].tolist()
        errors = {number: filled.errors[self.record_of(number)] for number in bad}
        return filled._replace(records=numbers[is_written], errors=errors)

    def release(self) -> None:
        self._images.release()
