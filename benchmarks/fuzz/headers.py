"""Image headers, with their EXIF blocks."""

import io
from contextlib import suppress

from PIL import Image

from refgame._decode.header import MOST_PIXELS, PILLOW_READERS, Unreadable, probe


def _saved(kind: str, mode: str) -> bytes:
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = 6  # The orientation.
    Image.new(mode, (3, 2)).save(file, kind, exif=exif)
    return file.getvalue()


SEEDS = [_saved(kind, "RGB") for kind in PILLOW_READERS]
SEEDS += [_saved("PNG", "RGBA"), _saved("JPEG", "CMYK"), _saved("TIFF", "F")]


def one_input(data: bytes) -> None:
    with suppress(Unreadable):
        image = probe(data)
        assert 0 < image.height * image.width <= MOST_PIXELS
        assert 1 <= image.orientation <= 8
