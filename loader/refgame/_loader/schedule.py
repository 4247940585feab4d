"""Which games a rank plays at each step."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._arrays import Flags, Ints
from .._errors import StateError
from .._games.dealer import Dealer
from .._options import whole


def checked_epoch(epoch: object, games: int) -> int:
    """The games of all epochs up to this one must be countable in an int64."""
    return whole("epoch", epoch, 0, (2**63 - 1) // games - 1)


class Steps(NamedTuple):
    """Consecutive batches of one size, as `[steps, games in a batch]`."""

    numbers: Ints
    valid: Flags
    """False for padding: games that a rank plays only to have as many as the others."""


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
    is_pool: bool = False
    """Whether a batch's games share their candidates, so that one game alone would be no choice."""
    fills_last_step: bool = False
    """Pad a short step to full batches, with all of its padding after all of its games."""

    def __post_init__(self) -> None:
        if self.whole_batches and self.start % self.batch_size:
            raise StateError(f"game {self.start} is inside a pool of {self.batch_size}")

    @classmethod
    def of(
        cls, dealer: Dealer, batch_size: int, drop_last: bool, rank: int, world_size: int
    ) -> Self:
        """A whole epoch of this dealer's games."""
        return cls(
            dealer.games,
            batch_size,
            drop_last,
            rank,
            world_size,
            whole_batches=dealer.games_per_pool is not None,
            is_pool=dealer.is_pool,
        )

    @property
    def stride(self) -> int:
        """The games in a full step, over all ranks."""
        return self.batch_size * self.world_size

    @property
    def games_in_short_step(self) -> int:
        return 0 if self.drop_last else (self.games - self.start) % self.stride

    def __len__(self) -> int:
        full = (self.games - self.start) // self.stride
        return full + 1 if self.games_in_short_step else full

    def done_after(self, step: int) -> int:
        """The games that all ranks together have played by the end of a step."""
        return min(self.games, self.start + (step + 1) * self.stride)

    def steps(self, first: int, most: int) -> Steps:
        """At most `most` steps, from step `first` on. A short last step comes alone."""
        full, rest = divmod(self.games - self.start, self.stride)
        if first < full:
            starts = self.start + np.arange(first, min(first + most, full)) * self.stride
            numbers = starts[:, None] + self.rank * self.batch_size + np.arange(self.batch_size)
            return Steps(numbers, np.ones(numbers.shape, bool))
        if self.whole_batches:
            return self._last_pools(rest)
        if self.fills_last_step:
            return self._last_games_in_rank_order(rest, self.batch_size)
        size = math.ceil(rest / self.world_size)
        if self.is_pool and size == 1:
            return self._last_games_in_rank_order(rest, size=2)
        return self._last_games_shared_evenly(rest, size)

    def _last_pools(self, rest: int) -> Steps:
        """The first ranks take one pool each. The others pad with the epoch's first pool."""
        has_own = self.rank * self.batch_size < rest
        first_game = self.games - rest + self.rank * self.batch_size if has_own else 0
        numbers = first_game + np.arange(self.batch_size)[None]
        return Steps(numbers, np.full(numbers.shape, has_own))

    def _last_games_in_rank_order(self, rest: int, size: int) -> Steps:
        """Each rank is filled before the next. Padding goes on from the epoch's beginning."""
        numbers = self.games - rest + self.rank * size + np.arange(size)[None]
        return Steps(numbers % self.games, numbers < self.games)

    def _last_games_shared_evenly(self, rest: int, size: int) -> Steps:
        """The first ranks take one game more. The others pad with one of the epoch's first."""
        share, longer_ranks = divmod(rest, self.world_size)
        own_games = share + 1 if self.rank < longer_ranks else share
        first_game = self.games - rest + self.rank * share + min(self.rank, longer_ranks)
        padding = (self.rank - longer_ranks) % self.games
        places = np.arange(size)[None]
        valid = places < own_games
        return Steps(np.where(valid, first_game + places, padding), valid)
