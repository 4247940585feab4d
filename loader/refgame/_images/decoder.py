"""The interface of all decoders, and the part that those on the host share."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar

import cv2
import numpy as np
import PIL
import torch
from PIL import Image

from .._arrays import Bytes
from .failures import Unreadable, confirmed
from .header import Encoded
from .resize import Resizer
from .row_format import RowFormat

# Raised whenever a change to this package alters any pixel, so that cached rows are not reused.
_REVISION = 1
_LONGEST_SAMPLE_SIDE = 1024
Write = Callable[[int, int], None]
"""Writes rows side by side, given an address on a device and the handle of a stream."""
Land = Callable[[list[int], Write], None]
"""Finds room on a device for the rows of these places, and has them written there."""


def code_versions() -> str:
    """Of the code that decodes and resizes on the host."""
    libraries = f"opencv {cv2.__version__}, pillow {PIL.__version__}"
    return f"r{_REVISION}, {libraries}, torch {torch.__version__.split('+')[0]}"


class Decoder(ABC):
    """Turns encoded images into rows. Several threads may call it at once."""

    name: ClassVar[str]
    chunk_size: ClassVar[int]
    """How many images one call should get."""

    def __init__(self, row_format: RowFormat) -> None:
        self.row_format = row_format

    @property
    def version(self) -> str:
        """Names all code that may shape a row, since any image can pass to another decoder."""
        return f"{self.name} {code_versions()}"

    @abstractmethod
    def decode(
        self, images: Mapping[int, Encoded], out: Bytes, land: Land | None = None
    ) -> dict[int, str]:
        """Writes `images[i]` to `out[i]`, and returns the reason for each one that it cannot.

        An image with `boxes` fills one row for each, from `out[i]` on. A decoder that works on a
        device gives its rows to `land` instead, if there is one.
        """

    def release(self) -> None:
        """Gives its working memory back. It can still be called afterwards."""
        return


class HostDecoder(Decoder):
    chunk_size = 32
    gives_bgr: ClassVar[bool] = False

    def __init__(self, row_format: RowFormat) -> None:
        super().__init__(row_format)
        self.resizer = Resizer(row_format, from_bgr=self.gives_bgr)

    @abstractmethod
    def picture(self, image: Encoded) -> Bytes:
        """The upright picture, for `resizer`. Raises `Unreadable`."""

    def write_whole(self, image: Encoded, row: Bytes) -> None:
        self.resizer.write(row, self.picture(image))

    def decode(
        self, images: Mapping[int, Encoded], out: Bytes, land: Land | None = None
    ) -> dict[int, str]:
        refused = {}
        for place, image in images.items():
            try:
                confirmed(partial(self._write, image, out, place), image.height * image.width)
            except Unreadable as reason:
                refused[place] = str(reason)
        return refused

    def _write(self, image: Encoded, out: Bytes, place: int) -> None:
        if not image.boxes:
            self.write_whole(image, out[place])
            return
        picture = self.picture(image)
        if picture.shape[:2] != image.upright_size:
            raise Unreadable("the picture's size is not the one in its header")
        self.resizer.write_crops(out[place:], picture, image.boxes)


def sample_jpeg(row_format: RowFormat) -> bytes:
    """A known picture, for checking decoders."""
    height, width = (min(side, _LONGEST_SAMPLE_SIDE) for side in row_format.shape[1:])
    y, x = np.mgrid[: height * 3 // 2 + 16, : width * 3 // 2 + 24]
    waves = np.dstack([np.sin(x / 11), np.cos(y / 7), np.sin((x + y) / 17)])
    file = io.BytesIO()
    Image.fromarray((128 + 100 * waves).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()
