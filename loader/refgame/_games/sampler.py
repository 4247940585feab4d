"""Lets other sources of games stand in for a `Game`."""

from collections.abc import Callable, Sized
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from .._arrays import Flags, Ints
from .._errors import OptionError, some
from .._loader.catalog import Catalog
from .._options import count, whole
from .._runtime.locks import cached_property
from .cast import items_of_view
from .dealer import Deal, Dealer, GameDealer
from .game import Game

Method = TypeVar("Method", bound=Callable[..., Deal])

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

    One that gives a single candidate for each game makes shared pools, and is asked for one batch
    at a time. It may have `games_per_pool`, and is then only ever asked for whole pools.
    """

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        """The games with these numbers. Each must depend on the arguments alone."""


def bind(game: Game | Sampler, catalog: Catalog, seed: int, games: int | None) -> Dealer:
    seed = whole("seed", seed, 0, 2**64 - 1)
    most = len(game) if isinstance(game, Sized) else None
    games = most if games is None else count("games", whole("games", games, 1, most))
    if isinstance(game, Game):
        return GameDealer(catalog._table, game, seed, games, catalog.columns)
    if isinstance(game, type) or not isinstance(game, Sampler):
        raise OptionError(f"game must be a Game, FixedGames or a sampler with `deal`; got {game!r}")
    return _SamplerDealer(game, catalog, seed, games)


def deals_many_pools(deal: Method) -> Method:
    """Marks a `deal` that takes several pools at once, which is faster. An override loses it."""
    vars(deal)["deals_many_pools"] = True
    return deal


def whole_pools(numbers: Ints, size: int) -> Ints:
    """The numbers of the pools that these games fill."""
    pools = numbers[::size] // size
    if not np.array_equal(numbers, (pools[:, None] * size + np.arange(size)).ravel()):
        raise OptionError(f"these games come in whole pools of {size}; got the numbers {numbers}")
    return pools


def first_games(dealer: Dealer) -> Deal:
    """As few as can be dealt, to see their form."""
    return dealer.deal(0, np.arange(dealer.games_per_pool or 1)[None])


def require_batch_size(dealer: Dealer, size: int, name: str = "batch_size") -> None:
    if dealer.is_pool and size == 1:
        raise OptionError(f"with {name}=1, a shared pool holds only the right candidate")
    if dealer.games_per_pool not in (None, size):
        raise OptionError(
            f"these games come in pools of {dealer.games_per_pool}, one to a batch, "
            f"so {name} must be {dealer.games_per_pool}; got {size}"
        )


def require_full_pools(name: str, games: int, size: int) -> None:
    if rest := games % size:
        nearest = " or ".join(str(n) for n in (games - rest, games - rest + size) if n)
        raise OptionError(f"{name}={games} does not fill pools of {size}: use {nearest}")


class _SamplerDealer:
    def __init__(self, sampler: Sampler, catalog: Catalog, seed: int, games: int | None) -> None:
        self._sampler, self._catalog, self._seed = sampler, catalog, seed
        size = getattr(sampler, "games_per_pool", None)
        self.games_per_pool = size = None if size is None else whole("games_per_pool", size, 2)
        if games is None and hasattr(sampler, "epoch_length"):
            games = count("epoch_length", sampler.epoch_length(catalog))
        if games is None:
            games = len(items_of_view(catalog._table, "sender", None))
            games = max(size, games - games % size) if size else games
        require_full_pools("games", games, size or 1)
        self.games = games
        first = self._checked(0, np.arange(size or 1)[None], is_pool=True if size else None)
        self.is_pool = first.candidates.ndim == 2
        self.images_per_game = (first.sender.size + first.candidates.size) // (size or 1)

    def describe(self) -> str:
        return self._description

    @cached_property
    def _description(self) -> str:
        """A sampler is known by its games: all that it holds, or else the first few."""
        known = self.games if isinstance(self._sampler, Sized) else min(self.games, _GAMES_COMPARED)
        # Pools of any size are compared as pairs, so that the batch size does not matter.
        size = self.games_per_pool or (min(2, known) if self.is_pool else known)
        numbers = np.arange(max(1, known // size) * size).reshape(-1, size)
        games = np.concatenate(self.deal(0, numbers)[:3], axis=None).astype("<i8")
        kind = f"a sampler of pools of {size}" if self.games_per_pool else "a sampler"
        return f"{kind} whose games hash to {xxhash.xxh3_64_hexdigest(games.tobytes())}"

    def deal(self, epoch: int, numbers: Ints) -> Deal:
        if not self.is_pool or hasattr(self._sampler.deal, "deals_many_pools"):
            return self._checked(epoch, numbers, self.is_pool)
        *arrays, infos = zip(*(self._checked(epoch, n[None], True) for n in numbers), strict=True)
        sender, candidates, target = map(np.concatenate, arrays)
        info = {field: np.concatenate([own[field] for own in infos]) for field in infos[0]}
        return Deal(sender, candidates, target, info)

    def _checked(self, epoch: int, numbers: Ints, is_pool: bool | None) -> Deal:
        """One call of the sampler. `is_pool` is `None` until its first answer tells."""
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
        axes = {None: (1, 2), True: (1,), False: (2,)}[is_pool]
        candidates = indices("candidates", axes, len(self._catalog))
        target = indices("target", (1,), candidates.shape[-1] + 1)
        info = {field: texts_or_numbers(field, values) for field, values in deal.info.items()}
        if candidates.ndim == 2:
            if "correct" not in info:
                info["correct"] = copies_of_targets(candidates[:, None], target)
            right = info["correct"]
            if right.dtype != bool or right.shape[2:] != (size := numbers.shape[1],):
                raise OptionError(
                    f"{name}.deal must give a pool's correct as a mask of shape [{size}, {size}]; "
                    f"got {right.dtype} of shape {list(right.shape[1:])}"
                )
        return Deal(sender, candidates, target, info)


def copies_of_targets(candidates: Ints, target: Ints) -> Flags:
    """Marks each game's target, and the same item elsewhere among its candidates."""
    size = candidates.shape[-1]
    items = np.take_along_axis(candidates, np.minimum(target, size - 1)[..., None], axis=-1)
    copies: Flags = (candidates == items) & (target < size)[..., None]
    return copies
