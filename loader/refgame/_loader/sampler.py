"""Lets other sources of games stand in for a `Game`."""

from collections.abc import Sized
from typing import Any, Protocol, runtime_checkable

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from .._arrays import Ints
from .._catalog.catalog import Catalog
from .._errors import OptionError, some
from .._games.cast import items_of_view
from .._games.dealer import Deal, Dealer, GameDealer
from .._games.game import Game
from .._options import count, whole
from .._system.locks import cached_property

_GAMES_COMPARED = 256
OWN_FIELDS = (
    "target",
    "valid",
    "sender_index",
    "candidate_index",
    "sender_class",
    "candidate_class",
)


@runtime_checkable
class Sampler(Protocol):
    """A source of games.

    It may have `epoch_length(catalog)`, the default of the loader's `games`, or a `len`, which is
    also their limit. Otherwise an epoch has one game for each sketch, or else for each photo.
    """

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        """The games with these numbers. Each must depend on the arguments alone."""


def bind(game: Game | Sampler, catalog: Catalog, seed: int, games: int | None) -> Dealer:
    seed = whole("seed", seed, 0, 2**64 - 1)
    most = len(game) if isinstance(game, Sized) else None
    games = most if games is None else count("games", whole("games", games, 1, most))
    if isinstance(game, Game):
        return GameDealer(catalog._table, game, seed, games)
    if isinstance(game, type) or not isinstance(game, Sampler):
        raise OptionError(f"game must be a Game, FixedGames or a sampler with `deal`; got {game!r}")
    return _SamplerDealer(game, catalog, seed, games)


class _SamplerDealer:
    def __init__(self, sampler: Sampler, catalog: Catalog, seed: int, games: int | None) -> None:
        self._sampler, self._catalog, self._seed = sampler, catalog, seed
        if games is None and hasattr(sampler, "epoch_length"):
            games = count("epoch_length", sampler.epoch_length(catalog))
        self.games = games or len(items_of_view(catalog._table, "sender", None))
        first = self.deal(0, np.zeros((1, 1), np.int64))
        self.images_per_game = first.sender.size + first.candidates.size

    def describe(self) -> str:
        return self._description

    @cached_property
    def _description(self) -> str:
        """A sampler is known by its games: all that it holds, or else the first few."""
        known = self.games if isinstance(self._sampler, Sized) else min(self.games, _GAMES_COMPARED)
        games = np.concatenate(self.deal(0, np.arange(known)[None])[:3], axis=None).astype("<i8")
        return f"a sampler whose games hash to {xxhash.xxh3_64_hexdigest(games.tobytes())}"

    def deal(self, epoch: int, numbers: Ints) -> Deal:
        name = type(self._sampler).__name__
        dealt = self._sampler.deal(self._catalog, self._seed, epoch, numbers.flatten())
        if not isinstance(dealt, tuple) or len(dealt) not in (3, 4):
            raise OptionError(f"{name}.deal must return a Deal; got {type(dealt).__name__}")
        deal = Deal(*dealt)

        def by_batch(field: str, values: ArrayLike) -> NDArray[Any]:
            array = np.array(values)
            if array.shape[:1] != (numbers.size,) or array.dtype.kind not in "biuf":
                raise OptionError(
                    f"{name}.deal must give numbers for each of {numbers.size} games as {field}; "
                    f"got {array.dtype} of shape {list(array.shape)}"
                )
            return array.reshape(*numbers.shape, *array.shape[1:])

        def texts_or_numbers(field: str, values: ArrayLike) -> NDArray[Any]:
            if np.asarray(values).dtype.kind in "OUT":
                texts = np.array(values, object)
                is_texts = all(isinstance(text, str) for text in texts.flat)
                if is_texts and texts.shape[:1] == (numbers.size,):
                    return texts.reshape(*numbers.shape, *texts.shape[1:])
            return by_batch(field, values)

        def indices(field: str, axes: tuple[int, ...], limit: int) -> Ints:
            array = by_batch(field, getattr(deal, field))
            if array.ndim - 1 not in axes or not array.size or array.dtype.kind not in "iu":
                raise OptionError(
                    f"{name}.deal must give {field} as integers with {' or '.join(map(str, axes))} "
                    f"axes; got {array.dtype} of shape {list(np.shape(getattr(deal, field)))}"
                )
            if (outside := array[(array < 0) | (array >= limit)]).size:
                raise OptionError(
                    f"{name}.deal gave {outside[0]} as {field}, outside 0 to {limit - 1}"
                )
            return array.astype(np.int64)

        if taken := [field for field in deal.info if field in OWN_FIELDS]:
            raise OptionError(f"{name}.deal may not set {some(taken)} in info, as the loader does")
        sender = indices("sender", (1, 2), len(self._catalog))
        candidates = indices("candidates", (2,), len(self._catalog))
        info = {field: texts_or_numbers(field, values) for field, values in deal.info.items()}
        return Deal(sender, candidates, indices("target", (1,), candidates.shape[-1] + 1), info)
