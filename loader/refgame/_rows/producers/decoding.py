"""Rows that are decoded from image files."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from ..._arrays import Bytes, Ints
from ..._images.chain import AddBoxes, DecoderChain
from ..._images.choose import DecoderName
from ..._images.decoder import Decoder, HostDecoder, Write
from ..._images.header import Encoded
from ..._kernels.devices.accelerator import Accelerator
from ..._kernels.located import RowType
from ..._runtime.faults import raise_if_passing
from ..._runtime.forks import LIBRARIES
from ..._runtime.threads import Ahead
from ..._runtime.workers import Workers
from .producer import BoxesFor, DeviceRows, Filled, Producer, close_gaps

if TYPE_CHECKING:  # Sources lie above this package, as they make its producers.
    from ..._sources.source import ImageSource

# A large chunk must still be quick to decode, and its files and rows must take little memory.
_MOST_IMAGES_PER_CHUNK = 128
_MOST_FILE_BYTES_PER_CHUNK = 4 << 20
_MOST_ROW_BYTES_PER_CHUNK = 8 << 20


class Decoding(NamedTuple):
    """How the user wants images decoded. A source that decodes nothing ignores it."""

    decoder: DecoderName
    device: torch.device
    threads: int
    lands_on: Accelerator | None = None
    """The same device, if rows that are decoded there should stay there."""


class DecodingProducer(Producer):
    """Reads each record's bytes, and decodes and resizes them."""

    def __init__(
        self, images: "ImageSource", decoder: Decoder, lands_on: Accelerator | None = None
    ) -> None:
        self.name = decoder.name
        self.chunk_size = decoder.chunk_size
        self.row_type = RowType(decoder.row_format.shape)
        self.cache_key = {"format": str(decoder.row_format), "decoder": decoder.version}
        self._images = images
        self._chain = DecoderChain(decoder)
        self._lands_on = lands_on
        self._readers = Workers(images.reads_at_once, "refgame-read")

    def fill(self, records: Ints, out: Bytes) -> Filled:
        filled = self._decode(dict(enumerate(records.tolist())), out)
        if len(filled.records) < len(records):
            close_gaps(out, np.isin(records, filled.records))
        return filled

    def release(self) -> None:
        with LIBRARIES.entry():
            self._chain.first.release()

    def fill_crops(self, spans: Mapping[int, slice], boxes_for: BoxesFor, out: Bytes) -> Filled:
        records = {span.start: record for record, span in spans.items()}
        crops = max(span.stop for span in spans.values())

        def add_boxes(images: Mapping[int, Encoded]) -> dict[int, Encoded]:
            sizes = np.ones((crops, 2), np.int64)
            for place, image in images.items():
                sizes[spans[records[place]]] = image.upright_size
            boxes = boxes_for(sizes).tolist()
            return {
                place: image._replace(boxes=boxes[spans[records[place]]])
                for place, image in images.items()
            }

        return self._decode(records, out, add_boxes)

    def _decode(
        self, records: Mapping[int, int], out: Bytes, add_boxes: AddBoxes | None = None
    ) -> Filled:
        """Writes the image of `records[place]` at `out[place]`, and leaves a gap for a bad one."""
        describe = self._images.describe
        encoded, failed = self._read(records)
        self._adapt_chunks(encoded)
        rows = out.reshape(-1, *self.row_type.shape)
        on_device: list[DeviceRows] = []
        land = partial(self._land, self._lands_on, on_device) if self._lands_on else None
        try:
            with LIBRARIES.entry():
                outcome = self._chain.decode(encoded, rows, add_boxes, land)
        except Exception as error:
            others = f" and {len(records) - 1} more" if len(records) > 1 else ""
            raise_if_passing(error, f"decode {describe(records[0])}{others}")
            raise
        failed |= outcome.failed

        errors = {
            records[place]: f"cannot read the image {describe(records[place])}: {reason}"
            for place, reason in failed.items()
        }
        notices = {}
        if outcome.dim:
            notices["depth"] = (
                f"{describe(records[outcome.dim[0]])} uses at most 12 of its 16 bits, and refgame "
                "keeps the upper 8, so it is nearly black: scale such files to the full range"
            )
        elsewhere = {place for landed in on_device for place in landed.places.tolist()}
        good = [place for place in records if place not in failed]
        written = np.array([records[place] for place in good if place not in elsewhere], np.int64)
        counts = {"decoded": len(good), "fallbacks": outcome.fallbacks}
        return Filled(written, errors, counts, notices, on_device=on_device)

    def _adapt_chunks(self, encoded: Mapping[int, bytes]) -> None:
        """Lets chunks grow where files like these are small and near."""
        file_bytes = sum(map(len, encoded.values()))
        if file_bytes and self._readers.count == 1 and isinstance(self._chain.first, HostDecoder):
            self.most_chunk_size = min(
                _MOST_IMAGES_PER_CHUNK,
                _MOST_FILE_BYTES_PER_CHUNK * len(encoded) // file_bytes,
                _MOST_ROW_BYTES_PER_CHUNK // self.row_type.nbytes,
            )

    def _land(
        self, device: Accelerator, landed: list[DeviceRows], places: list[int], write: Write
    ) -> None:
        rows = device.allocate(len(places) * self.row_type.nbytes).view(len(places), -1)
        with device.writing():
            write(rows.data_ptr(), device.stream_id())
        landed.append(DeviceRows(np.array(places), rows, device))

    def _read(self, records: Mapping[int, int]) -> tuple[dict[int, bytes], dict[int, str]]:
        """By place: the files' bytes, and the reasons why others could not be read."""
        images = self._images
        reads: list[Callable[[], bytes]] = [partial(images.read, n) for n in records.values()]
        if self._readers.count > 1:
            reads = [Ahead(read, self._readers).result for read in reads]
        encoded = {}
        failed = {}
        for (place, record), read in zip(records.items(), reads, strict=True):
            try:
                encoded[place] = read()
            except Exception as error:
                raise_if_passing(error, f"read the image {images.describe(record)}")
                if not isinstance(error, OSError):
                    raise
                failed[place] = error.strerror or str(error)
        if failed:  # If the whole data set has gone, the images are not to blame.
            images.require_present()
        return encoded, failed
