"""Learns what an encoded image is without decoding it.

JPEG and PNG are parsed here, since Pillow's parser holds the GIL for a tenth of a whole decode.
"""

import io
import struct
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from .failures import Undecodable, Unreadable as Unreadable, confirmed

# The largest cameras reach about 400 million.
MOST_PIXELS = 500_000_000
# As in libpng. Much further, the weights of a resampling filter round to nothing.
_LONGEST_SIDE = 1_000_000
_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274
_SHORT = 3
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

# `Image.open` would apply Pillow's own pixel limit, which is global and below some cameras'.
PILLOW_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "GIF": GifImagePlugin.GifImageFile,
}


class Encoded(NamedTuple):
    data: bytes
    kind: str
    height: int
    width: int
    has_alpha: bool
    plain: bool = False
    """An 8-bit grey or colour JPEG or PNG, on which all decoders agree."""
    orientation: int = 1
    """As EXIF numbers it. 5 to 8 swap the sides."""
    floats: bool = False

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def probe(data: bytes) -> Encoded:
    """Tells the format by content. Refuses what is cut short or too large."""
    kind = _kind(data)
    parse = {"JPEG": _jpeg, "PNG": _png, "TIFF": _tiff, "WebP": _webp}.get(kind, _other)
    try:
        image = parse(data, kind)
    except (struct.error, IndexError):
        raise Unreadable(f"the {kind} file is truncated") from None
    _require_within_limits(image.height, image.width)
    if min(image.height, image.width) < 1:
        raise Unreadable(f"the {kind} header gives no size")
    return image


def has_alpha(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "RGBa", "LA", "La", "PA") or "transparency" in image.info


def _require_within_limits(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise Unreadable(f"it has {width} x {height} pixels, and the limit is {MOST_PIXELS:,}")
    if max(height, width) > _LONGEST_SIDE:
        raise Unreadable(f"it has {width} x {height} pixels, and a side may have {_LONGEST_SIDE:,}")


def _kind(data: bytes) -> str:
    if data.startswith(b"\xff\xd8\xff"):
        return "JPEG"
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "PNG"
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "WebP"
    if data.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "TIFF"
    if data.startswith((b"GIF87a", b"GIF89a")):
        return "GIF"
    if data.startswith(b"BM"):
        return "BMP"
    if not data:
        raise Unreadable("the file is empty")
    raise Unreadable(f"it is none of {', '.join(PILLOW_READERS)}: it starts with {data[:16]!r}")


def _jpeg(data: bytes, kind: str) -> Encoded:
    at, exif = 2, b""
    bits = height = width = channels = 0
    while (marker := data[at + 1]) != 0xDA or data[at] != 0xFF:
        if data[at] != 0xFF or marker in (0x00, 0xFF):  # Filler between segments.
            at += 1
            continue
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker in _JPEG_FRAME_MARKERS:
            bits, height, width, channels = struct.unpack_from(">BHHB", data, at + 4)
        elif marker == 0xE1 and not exif and data.startswith(b"Exif\0\0", at + 4):
            exif = data[at + 4 : end]
        at = end
    # Some decoders fill the missing part in silently. Scan data cannot hold an end marker.
    if data.rfind(b"\xff\xd9", at) < 0:
        raise Unreadable("the JPEG file is truncated")
    if bits > 8:
        raise Unreadable(f"{bits}-bit JPEG is not supported: convert it to PNG")
    orientation, sound = _orientation(exif)
    return Encoded(data, kind, height, width, False, sound and channels in (1, 3), orientation)


def _png(data: bytes, kind: str) -> Encoded:
    width, height, bits, color_type = struct.unpack_from(">IIBB", data, 16)
    at, alpha, exif = 8, color_type in (4, 6), b""
    while (chunk := struct.unpack_from(">I4s", data, at))[1] != b"IEND":
        length, name = chunk
        alpha |= name == b"tRNS"
        if name == b"eXIf":
            exif = data[at + 8 : at + 8 + length]
        at += 12 + length
    plain = bits == 8 and color_type in (0, 2) and not alpha and not exif
    return Encoded(data, kind, height, width, alpha, plain, _orientation(exif)[0])


def _tiff(data: bytes, kind: str) -> Encoded:
    try:
        return _other(data, kind)
    except Unreadable:
        # Pillow does not open RGB floats, which OpenCV can read.
        tags = dict(_first_directory(data))
        if _WIDTH_TAG not in tags or _HEIGHT_TAG not in tags:
            raise
        return Encoded(data, kind, tags[_HEIGHT_TAG], tags[_WIDTH_TAG], False, floats=True)


def _webp(data: bytes, kind: str) -> Encoded:
    """Pillow allocates the whole picture to open it, so its size must be known before."""
    if data[12:16] == b"VP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    elif data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    else:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    _require_within_limits(height, width)
    if len(data) < 8 + int.from_bytes(data[4:8], "little"):
        raise Unreadable("the WebP file is truncated")
    return confirmed(partial(_other, data, kind), height * width)


def _other(data: bytes, kind: str) -> Encoded:
    try:
        with PILLOW_READERS[kind](io.BytesIO(data)) as image:
            # Pillow's TIFF reader turns the picture itself.
            orientation = _orientation(image.info.get("exif", b""))[0] if kind == "WebP" else 1
            height, width, floats = image.height, image.width, image.mode == "F"
            return Encoded(data, kind, height, width, has_alpha(image), False, orientation, floats)
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise Undecodable.of(
            error, f"the {kind} file is truncated, damaged or unsupported ({error})"
        ) from error


def _orientation(exif: bytes) -> tuple[int, bool]:
    """The orientation, and whether the block is sound. Decoders differ on those that are not."""
    orientation, sound = 1, True
    try:
        for tag, value in _first_directory(exif.removeprefix(b"Exif\0\0")) if exif else ():
            if tag == _ORIENTATION_TAG and 1 <= value <= 8:
                orientation = value
    except struct.error:
        sound = False
    return orientation, sound


def _first_directory(tiff: bytes) -> Iterator[tuple[int, int]]:
    """The tags of a TIFF file or an EXIF block, with their values where those are one number."""
    order = "<" if tiff.startswith(b"II") else ">"
    (start,) = struct.unpack_from(f"{order}I", tiff, 4)
    (count,) = struct.unpack_from(f"{order}H", tiff, start)
    for at in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind = struct.unpack_from(f"{order}HH", tiff, at)
        yield tag, struct.unpack_from(order + ("H" if kind == _SHORT else "I"), tiff, at + 8)[0]
    struct.unpack_from(f"{order}I", tiff, start + 2 + 12 * count)  # The link to the next one.
