"""Packed rows, in plain torch. Every kernel must give these bits, in every release.

An image becomes brightness (luma) for each pixel, and two colour differences (chroma) for each
2 x 2 pixels. A small block keeps its lowest value and its span, and each value becomes a short code
for a step within that span.

Format version 1: an image is padded to multiples of 8 by repeating its last line and column. A row
is its bands of 8 lines, from the top. With T tiles of 8 columns, a band has 48 T bytes:

    From  Bytes  Holds
    0     32 T   Luma's 4-bit codes, as 4 runs of 8 T. Byte x of run i has line 2i in its low half,
                 and line 2i + 1 in its high half.
    32 T  2 T    Luma's `low`, for each block of 4 columns
    34 T  2 T    Luma's `span`, likewise
    36 T  4 T    Red's 2-bit codes, one for 2 x 2 pixels. Byte x / 2 has lines 2i and 2i + 1 in its
                 bits 2i and 2i + 1.
    40 T  T      Red's `low`, for each tile
    41 T  T      Red's `span`, likewise
    42 T  6 T    The same three for blue

A pixel is these, with each division rounded down, and R, G and B then clipped to 0 to 255:

    Y = low + (code * span + 7) / 15
    U = 2 * low - 256 + (2 * code * span + 1) / 3      from red's fields, and V from blue's
    G = Y - (U + V) / 4,   R = G + U,   B = G + V

Each field lies in a run of its own and two lines share each byte, so unpacking needs no bit to
cross a vector lane. The packer takes the mean of R - G and of B - G over 2 x 2 pixels, and draws
each tile's ends in by an eighth. It then chooses the luma that suits the chroma as it will be
unpacked.
"""

from typing import NamedTuple

import torch

VERSION = 1
TILE = 8
"""An image is packed in bands of this many lines, and padded to whole tiles."""
LUMA_BLOCK_WIDTH = 4
LUMA_STEPS = 15
CHROMA_STEPS = 3
RECIPROCAL_BITS = 12


def padded(side: int) -> int:
    return side + -side % TILE


def packed_bytes(height: int, width: int) -> int:
    return padded(height) // TILE * Band.of(width).end


class Chroma(NamedTuple):
    """Where one colour difference's fields start within a band."""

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
        red = Chroma(36 * tiles, 40 * tiles, 41 * tiles)
        blue = Chroma(42 * tiles, 46 * tiles, 47 * tiles)
        return cls(TILE * tiles, 32 * tiles, 34 * tiles, red, blue, 48 * tiles)


def pack(images: torch.Tensor) -> torch.Tensor:
    """From uint8 `[N, 3, H, W]` to `[N, bytes]`."""
    count, _, height, width = images.shape
    # Padding repeats the last line and the last column.
    lines = torch.arange(padded(height), device=images.device).clamp(max=height - 1)
    columns = torch.arange(padded(width), device=images.device).clamp(max=width - 1)
    bands = torch.unflatten(images[:, :, lines][..., columns].int(), 2, (-1, TILE))
    red, green, blue = bands.unbind(1)  # Each is [N, bands, 8, width].

    chroma_parts = []
    chromas = []
    for color in (red, blue):
        quads = torch.unflatten(torch.unflatten(color - green + 256, 3, (-1, 2)), 2, (-1, 2))
        values = (quads.sum((3, 5)) + 2) >> 2
        least, most = _extremes(values, TILE // 2)
        # With only four codes, most values come out closer if the span is a little narrower.
        inset = (most - least) >> 3
        low = (least + inset) >> 1
        span = (most - inset - 2 * low + 1) >> 1
        codes = _codes(values, 2 * low, 2 * span, CHROMA_STEPS)
        chroma_parts += [sum(codes[:, :, line] << 2 * line for line in range(4)), low, span]
        chromas.append(_doubled(_levels(codes, 2 * low, 2 * span, CHROMA_STEPS)))

    # Luma is fitted to the chroma as it will be unpacked, which makes up for some of its error.
    both = chromas[0] + chromas[1]
    luma = ((red + green + blue + 1026 - both) // 3 + (both >> 2) - 299).clamp(0, 255)
    low, most = _extremes(luma, LUMA_BLOCK_WIDTH)
    codes = _codes(luma, low, most - low, LUMA_STEPS)
    parts = [codes[:, :, 0::2] | codes[:, :, 1::2] << 4, low, most - low, *chroma_parts]
    flat = [torch.as_tensor(part).flatten(2).to(torch.uint8) for part in parts]
    return torch.cat(flat, dim=2).view(count, -1)


def unpack(rows: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """From `[N, bytes]` to uint8 `[N, 3, H, W]`."""
    band = Band.of(width)
    bands = rows.view(len(rows), -1, 1, band.end).int()

    def field(start: int, columns_each: int) -> torch.Tensor:
        return bands[..., start : start + band.width // columns_each]

    def chroma(at: Chroma) -> torch.Tensor:
        shifts = 2 * torch.arange(4, device=rows.device)[:, None]
        codes = field(at.codes, 2) >> shifts & 3
        low, span = 2 * field(at.low, TILE), 2 * field(at.span, TILE)
        return _doubled(_levels(codes, low, span, CHROMA_STEPS))

    red, blue = chroma(band.red), chroma(band.blue)
    pairs = torch.unflatten(bands[:, :, 0, : band.luma_low], 2, (4, -1))
    codes = torch.stack([pairs & 15, pairs >> 4], dim=3).flatten(2, 3)
    low, span = (field(at, LUMA_BLOCK_WIDTH) for at in (band.luma_low, band.luma_span))
    green = _levels(codes, low, span, LUMA_STEPS) + 128 - ((red + blue) >> 2)
    planes = torch.stack([green + red - 256, green, green + blue - 256], dim=1).flatten(2, 3)
    return planes[:, :, :height, :width].clamp(0, 255).to(torch.uint8).contiguous()


def _extremes(values: torch.Tensor, block_width: int) -> tuple[torch.Tensor, torch.Tensor]:
    blocks = torch.unflatten(values, 3, (-1, block_width))
    return blocks.amin((2, 4))[:, :, None], blocks.amax((2, 4))[:, :, None]


def _spread(by_block: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return by_block.repeat_interleave(like.shape[3] // by_block.shape[3], dim=3)


def _doubled(chroma: torch.Tensor) -> torch.Tensor:
    return chroma.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)


def _codes(values: torch.Tensor, low: torch.Tensor, span: torch.Tensor, steps: int) -> torch.Tensor:
    low, span = _spread(low, values), _spread(span, values)
    above = torch.minimum((values - low).clamp(min=0), span)
    reciprocal = (steps << RECIPROCAL_BITS) // span.clamp(min=1)
    return (above * reciprocal + (1 << RECIPROCAL_BITS - 1)) >> RECIPROCAL_BITS


def _levels(codes: torch.Tensor, low: torch.Tensor, span: torch.Tensor, steps: int) -> torch.Tensor:
    return _spread(low, codes) + (codes * _spread(span, codes) + steps // 2) // steps
