"""Rows that are decoded from a data set's files."""

from collections.abc import Sequence

import torch

from .._arrays import Ints
from .._catalog.folder import Folder
from .._decode.chain import DecoderChain
from .._decode.decoder import Decoder
from .source import Filled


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
