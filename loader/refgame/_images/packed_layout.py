"""Where the parts of a packed row lie."""

from typing import NamedTuple

VERSION = 1
TILE = 8
"""An image is packed in bands of this many lines, and padded to whole tiles."""
LUMA_BLOCK_WIDTH = 4
LUMA_STEPS, CHROMA_STEPS = 15, 3
RECIPROCAL_BITS = 12


def padded(side: int) -> int:
    return side + -side % TILE


def packed_bytes(height: int, width: int) -> int:
    return padded(height) // TILE * Band.of(width).end


class Chroma(NamedTuple):
    codes: int
    low: int
    span: int


class Band(NamedTuple):
    """The offsets within one band. Luma's codes come first, in four lines of `width` bytes."""

    width: int
    luma_low: int
    luma_span: int
    red: Chroma
    blue: Chroma
    end: int

    @classmethod
    def of(cls, width: int) -> "Band":
        tiles = padded(width) // TILE
        red, blue = (
            Chroma(36 * tiles, 40 * tiles, 41 * tiles),
            Chroma(42 * tiles, 46 * tiles, 47 * tiles),
        )
        return cls(TILE * tiles, 32 * tiles, 34 * tiles, red, blue, 48 * tiles)
