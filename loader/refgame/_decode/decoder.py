"""The interface of all decoders, and the part that those on the host share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, cast

import cv2
import torch

from .._arrays import Bytes
from .header import Encoded, Unreadable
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
    plane_order: ClassVar[tuple[int, int, int]]
    """The row's plane for each channel that `resized` returns."""

    @abstractmethod
    def resized(self, image: Encoded) -> tuple[Bytes, Placement]:
        """The upright picture as `[height, width, 3]`. Raises `Unreadable`."""

    def decode(self, images: Mapping[int, Encoded], out: torch.Tensor) -> dict[int, str]:
        host = torch.empty_like(out, device="cpu", pin_memory=True) if out.is_cuda else out
        rows, refused = host.numpy(), {}
        for place, image in images.items():
            try:
                self._write(*self.resized(image), rows[place])
            except Unreadable as reason:
                refused[place] = str(reason)
                continue
            if out.is_cuda:
                out[place].copy_(host[place], non_blocking=True)
        return refused

    def _write(self, picture: Bytes, placement: Placement, row: Bytes) -> None:
        height, width, top, left = placement
        if top <= 0 and left <= 0 and (height < row.shape[1] or width < row.shape[2]):
            row[0], row[1], row[2] = self.row_format.padding
            row = row[:, -top : height - top, -left : width - left]
        else:
            picture = picture[top : top + row.shape[1], left : left + row.shape[2]]
        cv2.split(picture, [row[plane] for plane in self.plane_order])


def resize_linear(picture: Bytes, placement: Placement) -> Bytes:
    size = (placement.width, placement.height)
    return cast(Bytes, cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR))
