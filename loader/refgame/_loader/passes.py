"""Goes over items once each, outside any game."""

from collections import deque
from collections.abc import Iterator

import torch

from .._arrays import Ints
from .._errors import OptionError
from .._features import Features, pixels_of
from .._pixels import Pixels, for_kernel
from .._rows.gatherer import Gatherer

_BYTES_AT_ONCE = 32 << 20


def require_no_draws(wanted: Pixels | Features) -> None:
    if for_kernel(pixels_of("pixels", wanted)).augment:
        raise OptionError("augment draws from a game's seed, so it needs a GameLoader")


def tensors_of(gatherer: Gatherer, records: Ints, size: int) -> Iterator[torch.Tensor]:
    """`size` records at a time. The next are decoded meanwhile."""
    ahead = deque([gatherer.submit(records[:size])])
    for start in range(size, len(records) + size, size):
        if start < len(records):
            ahead.append(gatherer.submit(records[start : start + size]))
        yield ahead.popleft().result()


def one_tensor(gatherer: Gatherer, records: Ints) -> torch.Tensor:
    """In pieces, so that rows beyond the budget are never all in memory beside the result."""
    size = max(1, _BYTES_AT_ONCE // gatherer.store.producer.row_type.nbytes)
    if records.size <= size:
        whole = gatherer.submit(records.ravel()).result()
    else:
        for number, piece in enumerate(tensors_of(gatherer, records.ravel(), size)):
            if not number:
                shape = (records.size, *piece.shape[1:])
                whole = piece.new_empty_strided(shape, (piece[0].numel(), *piece.stride()[1:]))
            whole[number * size : number * size + len(piece)] = piece
    return whole.view((*records.shape, *whole.shape[1:]))
