"""Lets other sources of games stand in for a `Game`."""

from collections.abc import Sized
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import OptionError
from .._games.cast import items_of_view
from .._games.dealer import Deal, Dealer, GameDealer
from .._games.game import Game
from .._options import whole
from .catalog import Catalog


@runtime_checkable
class Sampler(Protocol):
    """A source of games. If it has a `len`, an epoch has at most that many."""

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        """The games with these numbers. Each must depend on the arguments alone."""


def bind(game: Game | Sampler, catalog: Catalog, seed: int, games: int | None) -> Dealer:
    seed = whole("seed", seed, 0, 2**64 - 1)
    most = len(game) if isinstance(game, Sized) else None
    games = most if games is None else whole("games", games, 1, most)
    if isinstance(game, Game):
        return GameDealer(catalog._table, game, seed, games)
    if isinstance(game, type) or not isinstance(game, Sampler):
        raise OptionError(f"game must be a Game, FixedGames or a sampler with `deal`; got {game!r}")
    return _SamplerDealer(game, catalog, seed, games)


class _SamplerDealer:
    def __init__(self, sampler: Sampler, catalog: Catalog, seed: int, games: int | None) -> None:
        self._sampler, self._catalog, self._seed = sampler, catalog, seed
        self.games = games or len(items_of_view(catalog._table, "sender", None))
        first = self.deal(0, np.zeros((1, 1), np.int64))
        self.images_per_game = first.sender.size + first.candidates.size

    def deal(self, epoch: int, numbers: Ints) -> Deal:
        deal = self._sampler.deal(self._catalog, self._seed, epoch, numbers.ravel())

        def by_batch(array: NDArray[Any]) -> NDArray[Any]:
            return array.reshape(*numbers.shape, *array.shape[1:])

        info = {name: by_batch(values) for name, values in deal.info.items()}
        return Deal(by_batch(deal.sender), by_batch(deal.candidates), by_batch(deal.target), info)
