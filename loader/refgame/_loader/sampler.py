"""Binds a loader's game, be it a `Game` or a sampler, to a catalog and a seed."""

from collections.abc import Callable, Sized
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np
import xxhash

from .._arrays import Ints
from .._errors import OptionError
from .._games.cast import items_of_view
from .._games.checking import checked_deal
from .._games.dealer import Deal, Dealer, GameDealer
from .._games.game import Game
from .._games.pools import require_full_pools
from .._options import count, whole
from .._runtime.locks import cached_property
from .catalog import Catalog, table_of
from .position import Rules
from .searches import Searches

Method = TypeVar("Method", bound=Callable[..., Deal])

# The games by which a saved state knows a sampler that has no `len`.
_GAMES_COMPARED = 256

_IF_MINED_AGAIN = (
    "inside an epoch, HardDistractors needs the embeddings that the epoch began with: save them "
    "with the state, or begin the epoch again with `set_epoch(state['epoch'])`"
)
_IF_FROM_0_2 = (
    "if refgame 0.2 or earlier saved it, see 'Samplers are fair' in CHANGELOG.md: HardDistractors "
    "then needs `fair=False`, and other samplers go on with `set_epoch(state['epoch'])`"
)
_IF_EVENED_OUT = (
    "a state from refgame 0.2 or earlier may need `draw='epoch'`, `sample_as_0_2` for "
    "FixedGames.sample, or another step under 'Games are fair' in CHANGELOG.md"
)


@runtime_checkable
class Sampler(Protocol):
    """A source of games, which a loader takes in place of a `Game`.

    It may have `epoch_length(catalog)`, the default of the loader's `games`, or a `len`, which is
    also their limit. Otherwise an epoch has one game for each sketch, or else for each photo.

    One that gives a single candidate for each game makes shared pools, and is asked for one batch
    at a time. It may have `games_per_pool`, and is then only ever asked for whole pools.

    Example:
        class SenderSeesThePhoto:
            def deal(self, catalog, seed, epoch, numbers):
                deal = rg.samplers.deal(rg.Game(4), catalog, seed, epoch, numbers)
                return deal._replace(sender=deal.candidates[range(len(numbers)), deal.target])

        catalog = rg.Catalog.open("refgame-demo/data")
        batch = rg.GameLoader(catalog, SenderSeesThePhoto(), 8).batch(0)
    """

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        """The games with these numbers. Each must depend on the arguments alone."""


def bind(
    game: Game | Sampler,
    catalog: Catalog,
    seed: int,
    games: int | None,
    searches: Searches | None = None,
) -> Dealer:
    """`games` is the length of an epoch, if the user has chosen one."""
    seed = whole("seed", seed, 0, 2**64 - 1)
    most = most_games(game)
    games = most if games is None else count("games", whole("games", games, 1, most))
    if isinstance(game, Game):
        return GameDealer(table_of(catalog), game, seed, games, catalog.columns)
    require_game(game)
    return _SamplerDealer(game, catalog, seed, games, searches or Searches())


def require_game(game: object) -> None:
    if isinstance(game, type) or not isinstance(game, Game | Sampler):
        raise OptionError(f"game must be a Game, FixedGames or a sampler with `deal`; got {game!r}")


def most_games(game: Game | Sampler) -> int | None:
    """How many games there are, if they have an end.

    A sampler that wraps others cannot have a `len` for only some of them, so it has `most_games`.
    """
    if isinstance(game, Sized):
        return len(game)
    return getattr(game, "most_games", None)


def games_per_pool(sampler: Game | Sampler) -> int | None:
    size = getattr(sampler, "games_per_pool", None)
    return None if size is None else whole("games_per_pool", size, 2)


def epoch_length(sampler: Sampler, catalog: Catalog) -> int:
    """The default of a loader's `games`."""
    most = most_games(sampler)
    if most is not None:
        return most
    if hasattr(sampler, "epoch_length"):
        return count("epoch_length", sampler.epoch_length(catalog))
    senders = len(items_of_view(table_of(catalog), "sender", None))
    size = games_per_pool(sampler) or 1
    return max(1, senders // size) * size


def ask(
    sampler: Sampler, catalog: Catalog, seed: int, epoch: int, numbers: Ints, is_pool: bool | None
) -> Deal:
    """A sampler's checked games. `numbers` and each array begin with `[batches, games]`."""
    method = f"{type(sampler).__name__}.deal"

    def answer_for(batches: Ints) -> Deal:
        answer = sampler.deal(catalog, seed, epoch, batches.flatten())
        return checked_deal(method, answer, batches, len(catalog), is_pool)

    if not is_pool or hasattr(sampler.deal, "deals_many_pools"):
        return answer_for(numbers)
    pools = [answer_for(batch[None]) for batch in numbers]
    senders, candidates, targets, infos = zip(*pools, strict=True)
    info = {name: np.concatenate([own[name] for own in infos]) for name in infos[0]}
    return Deal(np.concatenate(senders), np.concatenate(candidates), np.concatenate(targets), info)


def rules_of(dealer: Dealer) -> Rules:
    """How a saved state knows a dealer's games."""
    text = dealer.describe()
    if not isinstance(dealer, _SamplerDealer):
        return Rules(text, text, (_IF_EVENED_OUT,))
    if dealer.is_searching:
        return Rules(text, dealer.apart_from_embeddings, (_IF_MINED_AGAIN, _IF_FROM_0_2))
    return Rules(text, text, (_IF_EVENED_OUT, _IF_FROM_0_2))


def deals_many_pools(deal: Method) -> Method:
    """Marks a `deal` that takes several pools at once, which is faster.

    The mark is on the method, so that a subclass with its own `deal` does not inherit it.
    """
    vars(deal)["deals_many_pools"] = True
    return deal


class _SamplerDealer:
    """Makes a `Dealer` of a sampler, and checks each of its answers."""

    def __init__(
        self, sampler: Sampler, catalog: Catalog, seed: int, games: int | None, searches: Searches
    ) -> None:
        self._searches = searches
        self._sampler = sampler
        self._catalog = catalog
        self._seed = seed
        self.is_fixed = bool(getattr(sampler, "is_fixed", False))
        self.games_per_pool = games_per_pool(sampler)
        fewest = self.games_per_pool or 1
        self.games = games or epoch_length(sampler, catalog)
        require_full_pools("games", self.games, fewest)

        first = self._ask(0, np.arange(fewest)[None], is_pool=True if self.games_per_pool else None)
        self.is_pool = first.candidates.ndim == 2
        self.images_per_game = (first.sender.size + first.candidates.size) // fewest
        # That first game has made the sampler take its embeddings, if it has any.
        searched = searches.rules()
        self.is_searching = bool(searched)
        self.apart_from_embeddings = f"{type(sampler).__name__} of {', '.join(searched)}"

    def describe(self) -> str:
        return self._description

    def deal(self, epoch: int, numbers: Ints) -> Deal:
        return self._ask(epoch, numbers, self.is_pool)

    def _ask(self, epoch: int, numbers: Ints, is_pool: bool | None) -> Deal:
        with self._searches.in_use():
            return ask(self._sampler, self._catalog, self._seed, epoch, numbers, is_pool)

    @cached_property
    def _description(self) -> str:
        """A sampler is known by its games: all that it holds, or else the first few."""
        known = self.games if most_games(self._sampler) else min(self.games, _GAMES_COMPARED)
        # Pools that take any size are dealt as pairs, so that the batch size does not matter.
        size = self.games_per_pool or (min(2, known) if self.is_pool else known)
        deal = self.deal(0, np.arange(max(1, known // size) * size).reshape(-1, size))
        games = np.concatenate([deal.sender, deal.candidates, deal.target], axis=None).astype("<i8")
        kind = f"a sampler of pools of {size}" if self.games_per_pool else "a sampler"
        return f"{kind} whose games hash to {xxhash.xxh3_64_hexdigest(games.tobytes())}"
