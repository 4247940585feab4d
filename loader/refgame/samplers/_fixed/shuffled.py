"""Fixed games in a new order each epoch."""

from typing import TYPE_CHECKING

import numpy as np

from ..._arrays import Ints
from ..._games.dealer import COPY_OF, Deal
from ..._games.dice import Dice, endless_shuffles
from ..._loader.catalog import Catalog
from ..._loader.sampler import deals_many_pools

if TYPE_CHECKING:
    from .games import FixedGames


class Shuffled:
    """The sampler that `FixedGames.shuffled` gives."""

    is_fixed = True

    def __init__(self, games: "FixedGames") -> None:
        self.games = games
        self.games_per_pool = games.games_per_pool

    def __len__(self) -> int:
        return len(self.games)

    @deals_many_pools
    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        size = self.games_per_pool or 1
        pools, seats = np.divmod(numbers, size)
        dice = Dice.seeded(seed).fork("shuffled").fork(epoch)
        originals = endless_shuffles(dice, len(self) // size, pools) * size + seats
        dealt = self.games.deal(catalog, seed, epoch, originals)
        return dealt._replace(info={COPY_OF: originals, **dealt.info})
