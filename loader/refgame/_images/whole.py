"""Images at their own size, for models that bring their own processor."""

import io
from functools import partial

import cv2
from PIL import Image

from .._arrays import Bytes
from .failures import Unreadable, confirmed
from .header import kind_of, probe
from .opencv import OpenCVDecoder
from .pillow import PillowDecoder
from .row_format import RowFormat

UNKNOWN_TYPE = "application/octet-stream"


def whole_picture(data: bytes) -> Image.Image:
    """Upright and RGB, with white behind what is transparent. Raises `Unreadable`."""
    image = probe(data)
    own_size = RowFormat(*image.upright_size, "linear", "stretch", background=(255, 255, 255))
    pixels = image.height * image.width
    # In the loader's order, as the two differ by a few levels on CMYK and 16-bit BMP.
    try:
        levels = confirmed(partial(OpenCVDecoder(own_size).picture, image), pixels)
    except Unreadable:
        return Image.fromarray(confirmed(partial(PillowDecoder(own_size).picture, image), pixels))
    to_rgb = cv2.COLOR_BGR2RGB if levels.shape[2] == 3 else cv2.COLOR_GRAY2RGB
    return Image.fromarray(cv2.cvtColor(levels, to_rgb))


def as_png(levels: Bytes) -> bytes:
    """Of `[height, width, 1 or 3]`. It is written for speed, and not to be small."""
    file = io.BytesIO()
    picture = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()


def media_type(data: bytes) -> str:
    """By content, and never by name. None of the kinds that refgame reads can hold a script."""
    try:
        kind = kind_of(data)
    except Unreadable:
        return UNKNOWN_TYPE
    return "image/x-portable-anymap" if kind == "Netpbm" else f"image/{kind.lower()}"
