"""Rows that are decoded from a data set's files."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from .._arrays import Ints
from .._cache.folder import CacheFolder
from .._cache.identity import identify
from .._catalog.scan import Files
from .._decode.chain import DecoderChain
from .._decode.choose import DecoderName, make_decoder, preferred_decoder, require_decoder
from .._decode.decoder import Decoder
from .._decode.row_format import RowFormat
from .._system.devices import copy_rows
from .source import Filled, RowSource


@dataclass(frozen=True, eq=False)
class FileOrigin:
    files: Files
    cache: CacheFolder | None
    holds_vectors = False

    def __len__(self) -> int:
        return len(self.files.scan.table)

    def variant(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device
    ) -> Hashable:
        return preferred_decoder(decoder, row_format, device), row_format

    def require(self, decoder: DecoderName, row_format: RowFormat) -> None:
        require_decoder(decoder)

    def source(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device, threads: int
    ) -> RowSource:
        decoding = Decoding(self.files, make_decoder(decoder, row_format, device, threads))
        if self.cache is None:
            return decoding
        from .cached import Cached

        about = {"data": self.files.path, "format": str(row_format)}
        about["decoder"] = decoding.decoder.version
        return Cached(decoding, self.cache, about, len(self), partial(identify, self.files))


class Decoding(RowSource):
    def __init__(self, files: Files, decoder: Decoder) -> None:
        self.name, self.chunk_size = decoder.name, decoder.chunk_size
        self.row_shape: Sequence[int] = decoder.row_format.shape
        self.files, self.decoder = files, decoder
        self._chain = DecoderChain(decoder)

    def fill(self, records: Ints, out: torch.Tensor) -> Filled:
        numbers, describe = records.tolist(), self.files.describe
        encoded, failed = {}, {}
        for place, record in enumerate(numbers):
            try:
                encoded[place] = self.files.read(record)
            except OSError as error:
                failed[place] = error.strerror or str(error)
        outcome = self._chain.decode(encoded, out)
        failed |= outcome.failed
        errors = {
            numbers[place]: f"cannot read the image {describe(numbers[place])}: {reason}"
            for place, reason in failed.items()
        }
        notices = {}
        if outcome.hidden:
            notices["alpha"] = (
                f"{describe(numbers[outcome.hidden[0]])} is drawn in its alpha channel, which "
                "background=None drops: pass background=255 to Pixels to keep the picture"
            )
        if failed:
            good = [place for place in range(len(numbers)) if place not in failed]
            for front, place in enumerate(good):
                if front != place:
                    copy_rows(out[front], out[place])
            records = records[good]
        return Filled(records, errors, len(records), outcome.fallbacks, notices=notices)
