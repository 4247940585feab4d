"""Rows that are decoded from a data set's files."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import torch

from .._arrays import Ints
from .._catalog.folder import Folder
from .._decode.chain import DecoderChain
from .._decode.choose import DecoderName, make_decoder, preferred_decoder
from .._decode.decoder import Decoder
from .._decode.row_format import RowFormat
from .source import Filled, RowSource


@dataclass(frozen=True, eq=False)
class FileOrigin:
    files: Folder
    keys: Sequence[str]
    holds_vectors = False

    def variant(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device
    ) -> Hashable:
        return preferred_decoder(decoder, row_format, device), row_format

    def source(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device, threads: int
    ) -> RowSource:
        return Decoding(self.files, self.keys, make_decoder(decoder, row_format, device, threads))


class Decoding:
    dtype = torch.uint8

    def __init__(self, files: Folder, keys: Sequence[str], decoder: Decoder) -> None:
        self.name, self.chunk_size = decoder.name, decoder.chunk_size
        self.row_shape: Sequence[int] = decoder.row_format.shape
        self._files, self._keys = files, keys
        self._chain = DecoderChain(decoder)

    def fill(self, items: Ints, out: torch.Tensor) -> Filled:
        numbers = items.tolist()
        encoded, failed = {}, {}
        for place, item in enumerate(numbers):
            try:
                encoded[place] = self._files.read(self._keys[item])
            except OSError as error:
                failed[place] = error.strerror or str(error)
        outcome = self._chain.decode(encoded, out)
        errors = {
            numbers[place]: f"cannot read the image {self._describe(numbers[place])}: {reason}"
            for place, reason in (failed | outcome.failed).items()
        }
        notice = None
        if outcome.hidden:
            notice = (
                f"{self._describe(numbers[outcome.hidden[0]])} is drawn in its alpha channel, "
                "which background=None drops: pass background=255 to Pixels to keep the picture"
            )
        return Filled(errors, len(numbers) - len(errors), outcome.fallbacks, notice)

    def _describe(self, item: int) -> str:
        return self._files.describe(self._keys[item])
