"""Which games a rank plays at each step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Ints
from .._errors import StateError


class Steps(NamedTuple):
    """Consecutive batches of one size, as `[steps, games in a batch]`."""

    numbers: Ints
    valid: Flags


@dataclass(frozen=True)
class Schedule:
    """One pass over the games from `start` to the end of an epoch."""

    games: int
    batch_size: int
    drop_last: bool
    rank: int
    world_size: int
    start: int = 0
    whole_batches: bool = False
    """Whether each batch's games belong together. Only full batches then make up the epoch."""
    pads_last_ranks: bool = False
    """Fill a short step rank by rank, so that all of its padding follows all of its games."""

    def __post_init__(self) -> None:
        if self.whole_batches and self.start % self.batch_size:
            raise StateError(f"game {self.start} is inside a pool of {self.batch_size}")

    @property
    def stride(self) -> int:
        """The games in a full step, over all ranks."""
        return self.batch_size * self.world_size

    @property
    def games_in_short_step(self) -> int:
        return 0 if self.drop_last else (self.games - self.start) % self.stride

    def __len__(self) -> int:
        full, rest = divmod(self.games - self.start, self.stride)
        return full + (rest > 0 and not self.drop_last)

    def done_after(self, step: int) -> int:
        """The games that all ranks together have played by the end of a step."""
        return min(self.games, self.start + (step + 1) * self.stride)

    def steps(self, first: int, most: int) -> Steps:
        """From step `first` on. A short last step comes alone."""
        full, rest = divmod(self.games - self.start, self.stride)
        if first < full:
            starts = self.start + np.arange(first, min(first + most, full)) * self.stride
            numbers = starts[:, None] + self.rank * self.batch_size + np.arange(self.batch_size)
            return Steps(numbers, np.ones(numbers.shape, bool))
        if self.whole_batches:  # The first ranks take one each, and the others pad with the first.
            is_own = self.rank * self.batch_size < rest
            first_game = self.games - rest + self.rank * self.batch_size if is_own else 0
            numbers = first_game + np.arange(self.batch_size)[None]
            return Steps(numbers, np.full(numbers.shape, is_own))
        share, longer = divmod(rest, self.world_size)
        places = np.arange(share + (longer > 0))
        if self.pads_last_ranks:
            own = self.games - rest + self.rank * len(places) + places
            return Steps(own[None] % self.games, own[None] < self.games)
        # The first ranks take one more game. The others pad with one from the epoch's beginning.
        valid = places < share + (self.rank < longer)
        own = self.games - rest + self.rank * share + min(self.rank, longer) + places
        return Steps(np.where(valid, own, (self.rank - longer) % self.games)[None], valid[None])
