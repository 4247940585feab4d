"""Shared pools whose members belong together."""

import numpy as np

from .._arrays import Ints
from .._errors import OptionError
from .._games.cast import matches
from .._games.dealer import Deal
from .._games.game import Game
from .._games.pools import pooled, whole_pools
from .._loader.catalog import Catalog
from .._loader.sampler import deals_many_pools
from .._options import one_of
from ._distractors import HardDistractors, MixedDistractors
from ._variant import Variant


class Pools(Variant):
    """Each batch is one game's K candidates as a shared pool, with a sender for each of them.

    `Pools(Game(32, distractors="same_class"))` gives pools of one class, and
    `Pools(HardDistractors(...))` pools of similar images. The loader's `batch_size` must be K.

    Args:
        game: A `Game`, `HardDistractors` or `MixedDistractors`, which chooses the candidates.
        shuffle: `False` leaves the pool in the senders' order, so that the diagonal is right.
    """

    def __init__(
        self, game: Game | HardDistractors | MixedDistractors, *, shuffle: bool = True
    ) -> None:
        if not isinstance(game, Game | HardDistractors | MixedDistractors):
            raise OptionError(
                f"Pools needs a Game, HardDistractors or MixedDistractors; got {game!r}"
            )
        rules = game if isinstance(game, Game) else game.game
        super().__init__(rules, "classes", "other_class", "same_class", "any")
        one_of("shuffle", shuffle, (False, True))
        self._sampler = None if isinstance(game, Game) else game
        self.shuffle, self.games_per_pool = shuffle, rules.candidates

    def epoch_length(self, catalog: Catalog) -> int:
        return max(1, super().epoch_length(catalog) // self.games_per_pool) * self.games_per_pool

    @deals_many_pools
    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        size, cast = self.games_per_pool, self._cast(catalog, seed)
        play = self._sampler.deal if self._sampler else self._play
        members = play(catalog, seed, epoch, whole_pools(numbers, size)).candidates
        dice = self._dice(seed, epoch, numbers).fork("pool")
        # A line-up's own order may tell which member it was built around.
        order = np.argsort(dice.fork("games").bits.reshape(-1, size), axis=1, kind="stable")
        targets = np.take_along_axis(members, order, axis=1)
        senders = cast.senders_of(dice.fork("sender"), targets.ravel())
        pools, target = pooled(dice, targets, self.shuffle)
        right = matches(cast.table, self.game.match, senders.reshape(-1, size, 1), pools[:, None])
        return Deal(senders, pools.ravel(), target.ravel(), {"correct": right.reshape(-1, size)})
