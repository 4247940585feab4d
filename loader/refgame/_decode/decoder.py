"""The interface of all decoders, and the part that those on the host share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import torch

from .._arrays import Bytes
from .header import Encoded, Unreadable
from .resize import write_row
from .row_format import Placement, RowFormat


class Decoder(ABC):
    """Turns encoded images into rows. Several threads may call it at once."""

    name: ClassVar[str]
    chunk_size: ClassVar[int]
    """How many images one call should get."""

    def __init__(self, row_format: RowFormat) -> None:
        self.row_format = row_format

    @abstractmethod
    def decode(self, images: Mapping[int, Encoded], out: torch.Tensor) -> dict[int, str]:
        """Writes `images[i]` to `out[i]`, and returns the reason for each one that it cannot."""


class HostDecoder(Decoder):
    chunk_size = 8
    channel_order: ClassVar[tuple[int, int, int]]

    @abstractmethod
    def resized(self, image: Encoded) -> tuple[Bytes, Placement]:
        """The upright picture as `[height, width, 3]`. Raises `Unreadable`."""

    def decode(self, images: Mapping[int, Encoded], out: torch.Tensor) -> dict[int, str]:
        host = torch.empty_like(out, device="cpu", pin_memory=True) if out.is_cuda else out
        rows, refused = host.numpy(), {}
        for place, image in images.items():
            try:
                write_row(rows[place], self.row_format, *self.resized(image), self.channel_order)
            except Unreadable as reason:
                refused[place] = str(reason)
                continue
            if out.is_cuda:
                out[place].copy_(host[place], non_blocking=True)
        return refused
