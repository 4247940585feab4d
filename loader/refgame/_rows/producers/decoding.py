"""Rows that are decoded from a data set's files."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._arrays import Bytes, Ints
from ..._images.chain import AddBoxes, DecoderChain
from ..._images.decoder import Decoder
from ..._kernels.located import RowType
from ..._runtime.faults import raise_if_passing
from ..._runtime.forks import LIBRARIES
from ..._runtime.threads import Ahead
from ..._runtime.workers import Workers
from ..._sources.files import FileSource
from ..._sources.source import Source
from .producer import Filled, Producer

_READS_OF_A_THREAD = 8


def filling_threads(source: object, threads: int) -> int:
    """More than the cores for a source that is far away, as most of them then wait for it."""
    reads = source.reads_at_once if isinstance(source, Source) else 1
    return max(threads, reads // _READS_OF_A_THREAD)


class DecodingProducer(Producer):
    """Reads each record's bytes, and decodes and resizes them."""

    def __init__(self, source: Source, decoder: Decoder) -> None:
        self.name, self.chunk_size = decoder.name, decoder.chunk_size
        self.row_type = RowType(decoder.row_format.shape)
        self.cache_key = {"format": str(decoder.row_format), "decoder": decoder.version}
        self._source, self._chain = source, DecoderChain(decoder)
        self._readers = Workers(source.reads_at_once, "refgame-read")

    def fill(self, records: Ints, out: Bytes) -> Filled:
        filled = self.decode(dict(enumerate(records.tolist())), out)
        if filled.errors:
            out[: len(filled.records)] = out[: len(records)][np.isin(records, filled.records)]
        return filled

    def decode(
        self, numbers: Mapping[int, int], out: Bytes, add_boxes: AddBoxes | None = None
    ) -> Filled:
        """Writes the record `numbers[i]` at `out[i]`, and leaves a gap for each bad one."""
        describe, encoded, failed = self._source.describe, {}, {}
        reads: list[Callable[[], Any]] = [partial(self._source.read, n) for n in numbers.values()]
        if self._readers.count > 1:
            reads = [Ahead(read, self._readers).result for read in reads]
        for (place, record), read in zip(numbers.items(), reads, strict=True):
            try:
                encoded[place] = read()
            except Exception as error:
                raise_if_passing(error, f"read the image {describe(record)}")
                if not isinstance(error, OSError):
                    raise
                failed[place] = error.strerror or str(error)
        if failed and isinstance(self._source, FileSource):
            self._source.tree.require_present(self._source.scan.root)
        rows = out.reshape(-1, *self.row_type.shape)
        try:
            with LIBRARIES.entry():
                outcome = self._chain.decode(encoded, rows, add_boxes)
        except Exception as error:
            others = f" and {len(numbers) - 1} more" * (len(numbers) > 1)
            raise_if_passing(error, f"decode {describe(numbers[0])}{others}")
            raise
        failed |= outcome.failed
        reasons = ((numbers[place], reason) for place, reason in failed.items())
        errors = {bad: f"cannot read the image {describe(bad)}: {why}" for bad, why in reasons}
        notices = {}
        if outcome.hidden:
            notices["alpha"] = (
                f"{describe(numbers[outcome.hidden[0]])} is drawn in its alpha channel, which "
                "background=None drops: pass background=255 to Pixels to keep the picture"
            )
        if outcome.dim:
            notices["depth"] = (
                f"{describe(numbers[outcome.dim[0]])} uses at most 12 of its 16 bits, and refgame "
                "keeps the upper 8, so it is nearly black: scale such files to the full range"
            )
        records = np.array([n for place, n in numbers.items() if place not in failed], np.int64)
        counts = {"decoded": len(records), "fallbacks": outcome.fallbacks}
        return Filled(records, errors, counts, notices)
