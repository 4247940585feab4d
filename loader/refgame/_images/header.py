"""Learns what an encoded image is without decoding it.

JPEG and PNG are parsed here, since Pillow's parser holds the GIL for a tenth of a whole decode.
"""

import io
import re
import struct
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
    features,
)

from .failures import Undecodable, Unreadable, confirmed
from .repairs import only_the_picture, with_end_chunk, with_end_marker
from .tiff import TiffLayout, tiff_layout

# The largest cameras reach about 400 million.
MOST_PIXELS = 500_000_000
# libpng's limit. For a much longer side, the weights of a resizing filter would round to zero.
_LONGEST_SIDE = 1_000_000
_ORIENTATION_TAG = 274
_EXIF_SHORT = 3  # The type of a 16-bit value.
_JPEG_SCAN = 0xDA
_JPEG_EXIF = 0xE1
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Filler between segments, and the markers that have no length.
_JPEG_BARE_MARKERS = frozenset({0x00, 0x01, 0xFF, *range(0xD0, 0xD8)})
_PNG_ENDS = (b"IEND", bytes(4))  # Some files end in zeros where that chunk should be.
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_NETPBM_NUMBER = re.compile(rb"(?:\s|#[^\r\n]*+)++(\d{1,10})(?=[\s#])")

# `Image.open` would apply Pillow's own pixel limit, which is global and below some cameras'.
_PILLOW_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "Netpbm": PpmImagePlugin.PpmImageFile,
}


class Encoded(NamedTuple):
    """An image file, with what its header says."""

    data: bytes
    """The file, or a repaired copy."""
    kind: str
    height: int
    width: int
    has_alpha: bool
    plain: bool = False
    """An 8-bit grey or colour JPEG or PNG, on which all decoders agree."""
    orientation: int = 1
    """As EXIF numbers it. 5 to 8 swap the sides."""
    white: int = 255
    """The highest level of a JPEG, PNG, TIFF or Netpbm file of 8 bits or more."""
    is_grey: bool = False
    """A plain image of one channel."""
    tiff: TiffLayout | None = None
    boxes: Sequence[Sequence[int]] = ()
    """Crops to make in place of the whole: `(top, left, height, width)` in the upright picture."""

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation > 4 else (self.height, self.width)


def probe(data: bytes) -> Encoded:
    """Tells the format by content. Refuses what is cut short or too large."""
    kind = kind_of(data)
    try:
        image = _PARSERS.get(kind, _other)(data, kind)
    except (struct.error, IndexError):
        raise Unreadable(f"the {kind} file is truncated") from None
    _require_within_limits(image.height, image.width)
    if min(image.height, image.width) < 1:
        raise Unreadable(f"the {kind} header gives no size")
    return image


def pillow_reader(kind: str) -> type[ImageFile.ImageFile]:
    if kind == "AVIF":
        if "avif" not in features.get_supported_modules():
            raise Unreadable("AVIF needs Pillow 11.3 or later, built with libavif")
        from PIL.AvifImagePlugin import AvifImageFile

        return AvifImageFile
    if kind == "HEIC":
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise Unreadable("HEIC needs pillow-heif: install refgame's extra heic") from None
        return HeifImageFile
    return _PILLOW_READERS[kind]


def has_alpha(image: Image.Image) -> bool:
    return image.mode in ("RGBA", "RGBa", "LA", "La", "PA") or "transparency" in image.info


def _require_within_limits(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise Unreadable(f"it has {width} x {height} pixels, and the limit is {MOST_PIXELS:,}")
    if max(height, width) > _LONGEST_SIDE:
        raise Unreadable(f"it has {width} x {height} pixels, and a side may have {_LONGEST_SIDE:,}")


def kind_of(data: bytes) -> str:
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
    if re.match(rb"P[1-6]\s", data):
        return "Netpbm"
    if data[4:8] == b"ftyp":
        brands = data[8 : min(int.from_bytes(data[:4], "big"), 256)]
        if b"avif" in brands or b"avis" in brands:
            return "AVIF"
        if any(brand in brands for brand in _HEIC_BRANDS):
            return "HEIC"
    if not data:
        raise Unreadable("the file is empty")
    kinds = ", ".join([*_PILLOW_READERS, "AVIF", "HEIC"])
    raise Unreadable(f"it is none of {kinds}: it starts with {data[:16]!r}")


def _jpeg(data: bytes, kind: str) -> Encoded:
    at = 2
    exif = b""
    bits = height = width = channels = 0
    while data[at + 1] != _JPEG_SCAN or data[at] != 0xFF:
        marker = data[at + 1]
        if data[at] != 0xFF or marker in _JPEG_BARE_MARKERS:
            at += 1
            continue
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker in _JPEG_FRAME_MARKERS:
            bits, height, width, channels = struct.unpack_from(">BHHB", data, at + 4)
        elif marker == _JPEG_EXIF and not exif and data.startswith(b"Exif\0\0", at + 4):
            exif = data[at + 4 : end]
        at = end
    if bits > 8:
        raise Unreadable(f"{bits}-bit JPEG is not supported: convert it to PNG")
    # A file without its end marker may be cut short, and some decoders silently make up the rest.
    # These two bytes never occur within the compressed pixels.
    if data.rfind(b"\xff\xd9", at) < 0:
        _require_within_limits(height, width)
        data = with_end_marker(data, height * width)
    orientation, is_exif_whole = _orientation(exif)
    plain = is_exif_whole and channels in (1, 3)
    is_grey = plain and channels == 1
    return Encoded(data, kind, height, width, False, plain, orientation, is_grey=is_grey)


def _png(data: bytes, kind: str) -> Encoded:
    width, height, bits, color_type = struct.unpack_from(">IIBB", data, 16)
    at = 8
    alpha = color_type in (4, 6)
    exif = b""
    is_animated = False
    last = len(data) - 12
    while at <= last:
        length, name = struct.unpack_from(">I4s", data, at)
        if name in _PNG_ENDS:
            break
        if name == b"tRNS":
            alpha = True
        elif name == b"acTL":
            is_animated = True
        elif name == b"eXIf":
            exif = data[at + 8 : at + 8 + length]
        at += 12 + length
    if at > last or not data.startswith(b"IEND\xaeB`\x82", at + 4):
        _require_within_limits(height, width)
        data = with_end_chunk(data, 8 * height * (width + 1))
    if is_animated:  # OpenCV would give the first frame, which need not be the still picture.
        data = only_the_picture(data, also=b"eXIf")
    plain = bits == 8 and color_type in (0, 2) and not alpha and not exif
    orientation, _ = _orientation(exif)
    white = 65535 if bits == 16 else 255
    is_grey = plain and color_type == 0
    return Encoded(data, kind, height, width, alpha, plain, orientation, white, is_grey)


def _tiff(data: bytes, kind: str) -> Encoded:
    tiff = tiff_layout(data)
    white = 255 if tiff.floats or tiff.bits < 8 else (1 << tiff.bits) - 1
    return Encoded(data, kind, tiff.height, tiff.width, tiff.has_alpha, white=white, tiff=tiff)


def _netpbm(data: bytes, kind: str) -> Encoded:
    at = 2
    numbers = []
    for _ in range(2 if data[1] in b"14" else 3):  # Bitmaps name no highest level.
        found = _NETPBM_NUMBER.match(data, at)
        if not found:
            raise Unreadable("the Netpbm header is truncated or damaged")
        at = found.end()
        numbers.append(int(found[1]))
    width, height, white = [*numbers, 255][:3]
    # Two kinds hold their levels as text. If one ends in a digit, more digits may be missing.
    last = re.search(rb"\d+\Z", data[-5:])
    if data[1] in b"23" and last:
        if 0 < int(last[0]) * 10 <= white:
            raise Unreadable("the Netpbm file may be truncated: no line break ends its last number")
        data += b"\n"
    return Encoded(data, kind, height, width, False, white=white)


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
    reader = pillow_reader(kind)
    try:
        with reader(io.BytesIO(data)) as image:
            # The HEIC reader turns the picture itself. The AVIF reader leaves that to us.
            exif = image.info.get("exif", b"") if kind in ("WebP", "AVIF") else b""
            orientation, _ = _orientation(exif)
            size = (image.height, image.width)
            return Encoded(data, kind, *size, has_alpha(image), orientation=orientation)
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise Undecodable.of(
            error, f"the {kind} file is truncated, damaged or unsupported ({error})"
        ) from error


_PARSERS = {"JPEG": _jpeg, "PNG": _png, "TIFF": _tiff, "WebP": _webp, "Netpbm": _netpbm}


def _orientation(exif: bytes) -> tuple[int, bool]:
    """The orientation, and whether the block is whole. Decoders disagree about damaged ones."""
    if not exif:
        return 1, True
    block = exif.removeprefix(b"Exif\0\0")
    order = "<" if block.startswith(b"II") else ">"
    orientation = 1
    try:
        (start,) = struct.unpack_from(f"{order}I", block, 4)
        (count,) = struct.unpack_from(f"{order}H", block, start)
        end = start + 2 + 12 * count
        for at in range(start + 2, end, 12):
            tag, kind = struct.unpack_from(f"{order}HH", block, at)
            number = "H" if kind == _EXIF_SHORT else "I"
            (value,) = struct.unpack_from(order + number, block, at + 8)
            if tag == _ORIENTATION_TAG and 1 <= value <= 8:
                orientation = value
    except struct.error:
        return orientation, False
    return orientation, end + 4 <= len(block)  # The tags are followed by a 4-byte link.
