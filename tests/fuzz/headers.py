"""Image headers, with their EXIF blocks."""

import io
from contextlib import suppress

from PIL import Image

from refgame._images.failures import Unreadable
from refgame._images.header import MOST_PIXELS, probe

_FRAME = Image.new("L", (3, 2), 9)


def _saved(kind: str, mode: str, **options: object) -> bytes:
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = 6  # The orientation.
    Image.new(mode, (3, 2)).save(file, kind, exif=exif, **options)
    return file.getvalue()


SEEDS = [_saved(kind, "RGB") for kind in ("JPEG", "PNG", "WebP", "BMP", "TIFF", "GIF", "PPM")]
SEEDS += [_saved("AVIF", "RGB")] if ".avif" in Image.registered_extensions() else []
SEEDS += [_saved("PNG", "RGBA"), _saved("JPEG", "CMYK"), _saved("TIFF", "F")]
SEEDS += [_saved("JPEG", "RGB")[:-2], _saved("JPEG", "L", progressive=True)[:-2] + bytes(9)]
SEEDS += [_saved("PNG", "P")[:-12], _saved("TIFF", "RGBA", big_tiff=True), _saved("PPM", "1")]
SEEDS += [_saved("PNG", "L", save_all=True, default_image=True, append_images=[_FRAME])]
SEEDS += [b"P2 # grey\n2 1 1023 7 900", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"]


def one_input(data: bytes) -> None:
    with suppress(Unreadable):
        image = probe(data)
        assert 0 < image.height * image.width <= MOST_PIXELS
        assert 1 <= image.orientation <= 8
