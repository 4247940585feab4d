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
from .._options import count, one_of
from ._distractors import HardDistractors, MixedDistractors
from ._variant import OWN_LINEUPS, Variant


class Pools(Variant):
    """Each batch is one game's K candidates as a shared pool, with a sender for each of them.

    `Pools(Game(32, distractors="same_class"))` gives pools of one class, and
    `Pools(HardDistractors(...))` pools of similar images. The loader's `batch_size` must be K,
    times `per_batch`.

    Args:
        game: A `Game`, `HardDistractors` or `MixedDistractors`, which chooses the candidates.
        shuffle: `False` leaves the pool in the senders' order, so that the diagonal is right.
        per_batch: How many such line-ups join to make a batch's pool. Their senders come one
            line-up after another. An image that is in two of them is marked in `info["correct"]`.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        sampler = rg.samplers.Pools(rg.Game(8, distractors="same_class"))
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
        assert len(batch.info["candidate_class"].unique()) == 1
    """

    _group_options = ("within",)

    def __init__(
        self,
        game: Game | HardDistractors | MixedDistractors,
        *,
        shuffle: bool = True,
        per_batch: int = 1,
    ) -> None:
        if not isinstance(game, Game | HardDistractors | MixedDistractors):
            raise OptionError(
                f"Pools needs a Game, HardDistractors or MixedDistractors; got {game!r}"
            )
        rules = game if isinstance(game, Game) else game.game
        super().__init__(rules, *OWN_LINEUPS)
        one_of("shuffle", shuffle, (False, True))
        self._sampler = None if isinstance(game, Game) else game
        self.shuffle = shuffle
        self.games_per_pool = rules.candidates * count("per_batch", per_batch)

    def epoch_length(self, catalog: Catalog) -> int:
        return max(1, super().epoch_length(catalog) // self.games_per_pool) * self.games_per_pool

    @deals_many_pools
    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        size = self.games_per_pool
        cast = self._cast(catalog, seed)
        whole_pools(numbers, size)  # Refuses a part of a pool.
        # Line-up n is that of game n.
        pool_numbers = whole_pools(numbers, self.game.candidates)
        if type(self._sampler) is HardDistractors:  # A subclass may have its own `deal`.
            members = self._sampler._candidates(catalog, seed, epoch, pool_numbers)
        elif self._sampler:
            members = self._sampler.deal(catalog, seed, epoch, pool_numbers).candidates
        else:
            # Every member is a target, so there is nothing to even out.
            draw = self.game.draw or "epoch"
            _, members = self._play(catalog, seed, epoch, pool_numbers, draw=draw)
        dice = self._dice(seed, epoch, numbers).fork("pool")
        # A line-up's own order may tell which member it was built around, so it is shuffled.
        order = np.argsort(dice.fork("games").bits.reshape(members.shape), axis=1, kind="stable")
        targets = np.take_along_axis(members, order, axis=1).reshape(-1, size)
        senders = cast.senders_of(dice.fork("sender"), targets.ravel())
        pools, target = pooled(dice, targets, self.shuffle)
        right = matches(cast.table, self.game.match, senders.reshape(-1, size, 1), pools[:, None])
        return Deal(senders, pools.ravel(), target.ravel(), {"correct": right.reshape(-1, size)})
