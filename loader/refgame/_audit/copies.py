"""Finds items that are copies of others: the same row, or the same picture saved again.

A hash of each tiny image proposes its likeliest original, and their colours then decide. The work
grows with the number of items, and not with that of pairs.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from .._arrays import Bytes, Flags, Hashes, Ints
from .._pixels import Pixels
from .._sources.source import Source

_SIDE = 32
TINY = Pixels(_SIDE, dtype=torch.uint8)
"""The rows that images are compared by."""
NO_ORIGINAL = -1

_CELLS = 16
"""The side of a thumbnail, and of the square of DCT terms that make up a hash."""
_COSINES = torch.cos(torch.arange(_CELLS)[:, None] * (torch.arange(_SIDE) + 0.5) * torch.pi / _SIDE)
_COARSEST_FIRST = np.argsort(np.hypot(*np.indices((_CELLS, _CELLS))), axis=None, kind="stable")
_LUMA = torch.tensor([0.299, 0.587, 0.114])
# Many terms of a smooth or symmetric image are 0, and saving it again would give them any sign.
_LEVELS_OF_NOISE = 4
_MOST_BITS_APART = 48
# Bounds the work where many images look alike, as in data sets of simple shapes.
_MOST_TRIES_FOR_A_KEY = 32
# How far any cell of a copy may be off, as a share of the range from darkest to lightest.
_MOST_ERROR = 0.08
_MOST_LEVELS_BRIGHTER, _MOST_CONTRAST_RATIO = 32, 1.25
# With fewer cells that stand out from the rest, different images can have one thumbnail.
_LEAST_CELLS_WITH_DETAIL, _LEVELS_OF_DETAIL = 8, 4
_PAIRS_AT_ONCE = 4096


class Marks(NamedTuple):
    """What items are recognised by. Each array has an entry for each."""

    digests: Hashes
    """Equal only for exact copies."""
    has_detail: Flags
    """False for vectors and nearly blank images, of which only exact copies count."""
    hashes: Bytes
    thumbnails: Bytes

    @classmethod
    def of(cls, source: Source, records: Ints, rows: torch.Tensor) -> Self:
        """`rows` are these records' vectors, or their `TINY` images."""
        count = len(records)
        flat = rows.contiguous().view(count, -1).view(torch.uint8).numpy()
        digests = np.fromiter(map(xxhash.xxh3_64_intdigest, flat), np.uint64, count)
        if source.vectors:
            nothing = np.zeros((count, 0), np.uint8)
            return cls(digests, np.zeros(count, bool), nothing, nothing)

        images = rows.view(count, *TINY.shape).float()
        thumbnails = torch.nn.functional.avg_pool2d(images, _SIDE // _CELLS).flatten(2)
        deviations = (thumbnails - thumbnails.median(dim=2, keepdim=True).values).abs()
        stands_out = deviations.amax(dim=1) > _LEVELS_OF_DETAIL
        has_detail = (stands_out.sum(dim=1) >= _LEAST_CELLS_WITH_DETAIL).numpy()
        if not has_detail.all():  # Their tiny rows may be equal where their files are not.
            digests[~has_detail] = source.digests_of(records[~has_detail])
        colours = thumbnails.round().byte().flatten(1).numpy()
        return cls(digests, has_detail, _hashes(images), colours)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def originals(marks: Marks, among: int | None = None) -> Ints:
    """For each item, an earlier one that it is a copy of, or `NO_ORIGINAL`.

    With `among`, only so many first items can be originals, and only the others copies.
    """
    items = np.arange(len(marks.digests))
    old, new = (items, items) if among is None else (items[:among], items[among:])
    found = np.full(len(items), NO_ORIGINAL)
    has_detail = marks.has_detail
    if has_detail.any():
        copies, likeliest = _closest_hashes(
            marks.hashes, new[has_detail[new]], old[has_detail[old]]
        )
        for start in range(0, len(copies), _PAIRS_AT_ONCE):
            one, other = (side[start : start + _PAIRS_AT_ONCE] for side in (copies, likeliest))
            is_copy = _look_alike(marks.thumbnails[one], marks.thumbnails[other])
            found[one[is_copy]] = other[is_copy]

    for copies, equals in _with_equal_keys(marks.digests, new, old, tries=1):
        found[copies] = equals
    return found


def _grey(images: torch.Tensor) -> torch.Tensor:
    return torch.einsum("nchw,c->nhw", images, _LUMA)


def _hashes(images: torch.Tensor) -> Bytes:
    """A bit for each low DCT term of the grey image, the coarsest first: whether it is positive."""
    terms = (_COSINES @ _grey(images) @ _COSINES.T).flatten(1) / _CELLS
    bits = terms.numpy()[:, _COARSEST_FIRST] > _LEVELS_OF_NOISE
    return np.packbits(bits.ravel()).reshape(len(bits), -1)


def _closest_hashes(hashes: Bytes, new: Ints, old: Ints) -> tuple[Ints, Ints]:
    """Those of `new` whose hash is near that of an earlier one of `old`, and the nearest.

    Only hashes that agree on a whole piece are compared. Two that differ in under 16 bits share
    one of their 16 short pieces. The long pieces help where the short ones are crowded.
    """
    words = hashes.view(np.uint64)
    distances = np.full(len(hashes), _MOST_BITS_APART + 1)
    closest = np.full(len(hashes), NO_ORIGINAL)
    for piece in (*hashes.view(np.uint32).T, *hashes.view(np.uint16).T):
        for ones, others in _with_equal_keys(piece, new, old, _MOST_TRIES_FOR_A_KEY):
            apart = np.bitwise_count(words[ones] ^ words[others]).sum(axis=1, dtype=np.int64)
            is_closer = apart < distances[ones]
            distances[ones[is_closer]] = apart[is_closer]
            closest[ones[is_closer]] = others[is_closer]
    near = np.flatnonzero(closest != NO_ORIGINAL)
    return near, closest[near]


def _with_equal_keys(
    keys: NDArray[np.unsignedinteger], new: Ints, old: Ints, tries: int
) -> Iterator[tuple[Ints, Ints]]:
    """Pairs each of `new` with the first earlier one of `old` that has its key, then the next."""
    old = old[np.argsort(keys[old], kind="stable")]
    places = np.searchsorted(keys[old], keys[new])
    for _ in range(tries):
        is_inside = places < len(old)
        new, places = new[is_inside], places[is_inside]
        is_pair = (keys[old[places]] == keys[new]) & (old[places] < new)
        new, places = new[is_pair], places[is_pair]
        if not new.size:
            return
        yield new, old[places]
        places = places + 1


def _look_alike(ones: Bytes, others: Bytes) -> Flags:
    """Whether thumbnails agree in every cell and colour, but for a little brightness and contrast.

    The worst cell decides, so that two scenes which differ in one object are not alike.
    """
    both = np.stack([ones, others]).astype(np.float32)
    means, contrasts = both.mean(axis=2), both.std(axis=2)
    one, other = (both - means[..., None]) / contrasts[..., None]
    errors = torch.from_numpy(one - other).view(-1, 3, _CELLS, _CELLS)
    in_grey = _grey(errors).abs().amax(dim=(1, 2))
    # JPEG keeps colour less sharply than grey, which shows in small images.
    in_colour = torch.nn.functional.avg_pool2d(errors, 2).abs().amax(dim=(1, 2, 3))
    is_alike: Flags = in_grey.maximum(in_colour).numpy() <= _MOST_ERROR * np.ptp(one, axis=1)
    is_alike &= np.ptp(means, axis=0) <= _MOST_LEVELS_BRIGHTER
    is_alike &= contrasts.max(axis=0) <= _MOST_CONTRAST_RATIO * contrasts.min(axis=0)
    return is_alike
