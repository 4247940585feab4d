"""How a TIFF file stores its pixels, and which library reads that rightly.

OpenCV and Pillow both return wrong pixels for some layouts, without an error. So each gets only
the layouts that `tests/images/test_tiff.py` proves.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

from .failures import Unreadable


class _Tag(IntEnum):
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    COLORS = 262
    ORIENTATION = 274
    SAMPLES = 277
    PLANAR = 284
    TILE_WIDTH = 322
    EXTRA_SAMPLE = 338
    NUMBERS = 339
    # These are read only to check that they are not cut off. A lost palette would give grey pixels.
    STRIPS = 273
    STRIP_SIZES = 279
    PALETTE = 320
    TILES = 324
    TILE_SIZES = 325
    JPEG_TABLES = 347


_TAGS = frozenset(_Tag)
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 6: "b", 7: "B", 8: "h", 9: "i", 16: "Q", 17: "q"}
WHITE_IS_ZERO = 0
GREY = 1
_RGB = 2
_PALETTE = 3
_CMYK = 5
_YCBCR = 6
_LAB = 8
_CHANNELS = {WHITE_IS_ZERO: 1, GREY: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3, _LAB: 3}
_UNSIGNED = 1
_FLOATS = 3


class TiffLayout(NamedTuple):
    """The first page of a TIFF or BigTIFF file. Its size is the upright one."""

    height: int
    width: int
    bits: int
    colors: int
    extra_samples: int
    has_alpha: bool
    floats: bool
    planar: bool
    tiled: bool
    compressed: bool

    @property
    def suits_opencv(self) -> bool:
        channels = _CHANNELS[self.colors]
        if self.floats:
            is_interleaved = channels == 1 or not self.planar
            return self.colors <= _RGB and is_interleaved and not self.extra_samples
        if channels == 1 and self.extra_samples:
            return self.colors == GREY and not self.tiled
        return self.bits in (1, 2, 4, 8) or (self.bits == 16 and self.colors <= _RGB)

    @property
    def suits_pillow(self) -> bool:
        if self.floats or (self.bits > 8 and self.colors == WHITE_IS_ZERO):
            return False
        if self.planar and self.has_alpha and _CHANNELS[self.colors] == 1:
            return False
        if self.compressed:  # Then libtiff reads it, and not Pillow's own code.
            return True
        if self.planar:
            return self.bits == 8 and self.colors in (GREY, _RGB, _CMYK)
        return self.colors != _YCBCR

    def refusal(self) -> Unreadable:
        order = "planar" if self.planar else "interleaved"
        numbers = "floats" if self.floats else "integers"
        samples = _CHANNELS[self.colors] + self.extra_samples
        return Unreadable(
            f"it does not read this kind of TIFF ({order}, {self.bits}-bit {numbers}, {samples} "
            f"to a pixel, photometric {self.colors}): convert it to PNG"
        )


def tiff_layout(data: bytes) -> TiffLayout:
    tags = _first_values(data)
    bits = tags.get(_Tag.BITS, 1)
    numbers = tags.get(_Tag.NUMBERS, _UNSIGNED)
    samples = tags.get(_Tag.SAMPLES, 1)
    if numbers != _FLOATS and (numbers != _UNSIGNED or bits > 16):
        raise Unreadable("signed or 32-bit integers have no agreed white level")
    colors = tags.get(_Tag.COLORS, WHITE_IS_ZERO)
    if colors not in _CHANNELS:
        raise Unreadable(f"TIFF with photometric {colors} is not supported: convert it to PNG")
    height = tags.get(_Tag.HEIGHT, 0)
    width = tags.get(_Tag.WIDTH, 0)
    if 5 <= tags.get(_Tag.ORIENTATION, 1) <= 8:  # Both libraries turn the picture themselves.
        height, width = width, height
    extra_samples = max(0, samples - _CHANNELS[colors])
    return TiffLayout(
        height,
        width,
        bits,
        colors,
        extra_samples,
        has_alpha=extra_samples > 0 and tags.get(_Tag.EXTRA_SAMPLE) != 0,
        floats=numbers == _FLOATS,
        planar=tags.get(_Tag.PLANAR) == 2,
        tiled=_Tag.TILE_WIDTH in tags,
        compressed=tags.get(_Tag.COMPRESSION, 1) != 1,
    )


def _first_values(data: bytes) -> dict[int, int]:
    """The first value of each tag that we need, from the first page.

    Raises `struct.error` or `IndexError` if the file ends within any of those tags' values.
    """
    order = "<" if data.startswith(b"II") else ">"
    is_big = b"+" in data[2:4]
    offset = struct.Struct(order + ("Q" if is_big else "I"))
    count = struct.Struct(order + ("Q" if is_big else "H"))
    entry = struct.Struct(order + ("HHQ8s" if is_big else "HHI4s"))
    (start,) = offset.unpack_from(data, offset.size)
    (entries,) = count.unpack(data[start : start + count.size])
    tags: dict[int, int] = {}
    for number in range(entries):
        tag, kind, values, field = entry.unpack_from(data, start + count.size + number * entry.size)
        if tag in _TAGS and kind in _INTEGER_TYPES and values:
            value = struct.Struct(order + _INTEGER_TYPES[kind])
            holder = field
            at = 0
            if values * value.size > len(field):  # Then the entry holds only their offset.
                holder = data
                (at,) = offset.unpack(field)
            if at + values * value.size > len(holder):
                raise IndexError(tag)
            tags.setdefault(tag, value.unpack_from(holder, at)[0])
    return tags
