"""Plays a `Game` on behalf of a sampler: `deal` for users', and `Variant` for our own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._arrays import Ints
from .._errors import OptionError
from .._games.cast import Cast
from .._games.dealer import Deal, GameDealer, masks_of, shuffled
from .._games.dice import Dice
from .._games.game import Game
from .._games.pools import whole_pools
from .._loader.catalog import Catalog, table_of
from .._loader.sampler import Sampler, ask, games_per_pool, most_games, require_game
from .._options import as_array, count, instance_of, whole
from .._table.columns import Column
from .._table.table import Table

# A sampler is not told how long an epoch is, so it cannot go on where the last one stopped in the
# senders' shuffles. It sets this many shuffles aside for each epoch instead.
_SHUFFLES_PER_EPOCH = 2**20
# For each catalog. A dealer takes some 50 bytes an item, and a sampler uses up to three dealers.
_DEALERS_KEPT = 16

_dealers: WeakKeyDictionary[Catalog, Callable[[Game], GameDealer]] = WeakKeyDictionary()

OWN_LINEUPS = ("classes", "other_class", "same_class", "any")
"""The values of `distractors` that give each game its own candidates."""


class Variant:
    """A sampler that deals the games of `game`, and then changes them.

    `distractors` are the values of that option which the variant can work with.
    """

    _group_options: tuple[str, ...] = ()
    """Those of `within` and `at_least` that its games still follow."""

    def __init__(self, game: Game, *distractors: str) -> None:
        instance_of("game", game, Game)
        for option in ("within", "at_least"):
            if getattr(game, option) and option not in self._group_options:
                raise OptionError(f"{type(self).__name__} cannot play a game with {option}")
        if game.distractors not in distractors:
            raise OptionError(
                f"{type(self).__name__} needs a game whose distractors are "
                f"{' or '.join(map(repr, distractors))}; got {game.distractors!r}"
            )
        self.game = game

    def epoch_length(self, catalog: Catalog) -> int:
        return len(self._cast(catalog, 0).senders.items)

    def _dice(self, seed: int, epoch: int, numbers: Ints) -> Dice:
        return Dice.seeded(seed).fork("variant").fork(epoch).fork(numbers)

    def _cast(self, catalog: Catalog, seed: int) -> Cast:
        return dealer_for(catalog, self.game, seed).cast

    def _play(
        self, catalog: Catalog, seed: int, epoch: int, numbers: Ints, **changes: Any
    ) -> tuple[Ints, Ints]:
        """The game's senders, and its line-ups with the target first.

        `changes` replace rules. Other candidates or distractors leave senders and targets alike,
        unless the default draw evens those out.
        """
        dealt = dealer_for(catalog, replace(self.game, **changes), seed).deal(epoch, numbers[None])
        candidates = dealt.candidates[0]
        is_distractor = np.arange(candidates.shape[1]) != dealt.target[0, :, None]
        order = np.argsort(is_distractor, axis=1, kind="stable")
        return dealt.sender[0], np.take_along_axis(candidates, order, axis=1)

    def _classmates(self, catalog: Catalog, dice: Dice, items: Ints, count: int) -> Ints:
        """For each item, `count` other instances of its class, in a random order.

        They are weighted as targets are, so nothing shows which item they were drawn for.
        """
        game = replace(self.game, candidates=count + 1, match="instance", distractors="same_class")
        mates = dealer_for(catalog, game, 0).distractors_of(dice.fork("mates"), items)
        return np.take_along_axis(mates, dice.fork("order").order(count), axis=1)

    def _shuffled(self, dice: Dice, table: Table, senders: Ints, lineups: Ints) -> Deal:
        """The finished games, from line-ups with the target first."""
        candidates, target = shuffled(dice, lineups)
        return Deal(senders, candidates, target, masks_of(table, self.game, senders, candidates))


def deal(
    game: Game | Sampler,
    catalog: Catalog,
    seed: int,
    epoch: int,
    numbers: Ints,
    *,
    games: int | None = None,
) -> Deal:
    """The games with these numbers that a loader of `game` plays, for a sampler to build on.

    `game` is a `Game`, `FixedGames` or a sampler. `games` is that loader's, and changes only a
    `Game`'s games. With a shared pool, `numbers` are one batch, or whole pools if those have a
    size. The arrays are the caller's to change.
    """
    require_game(game)
    instance_of("catalog", catalog, Catalog)
    seed = whole("seed", seed, 0, 2**64 - 1)
    numbers = as_array("numbers", numbers)
    if numbers.ndim != 1 or not numbers.size or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise OptionError(f"numbers must be one or more whole numbers from 0 up; got {numbers!r}")
    numbers = numbers.astype(np.int64)
    if isinstance(game, Game):
        dealer = dealer_for(catalog, game, seed)
        dealer.games = len(dealer.cast.senders.items) if games is None else count("games", games)
        epoch = whole("epoch", epoch, 0, (2**63 - 1 - int(numbers.max())) // dealer.games)
        return _joined(dealer.deal(epoch, numbers[None]))

    most = most_games(game)
    if most is not None and numbers.max() >= most:
        raise OptionError(f"there are only {most:,} games; got the number {numbers.max()}")
    epoch = whole("epoch", epoch, 0)
    size = games_per_pool(game)
    if size is None:
        return _joined(ask(game, catalog, seed, epoch, numbers[None], is_pool=None))
    whole_pools(numbers, size)  # Refuses a part of a pool.
    return _joined(ask(game, catalog, seed, epoch, numbers.reshape(-1, size), is_pool=True))


def _joined(batches: Deal) -> Deal:
    """From arrays that begin with `[batches, games]` to those that begin with `[games]`."""
    sender, candidates, target = map(np.concatenate, batches[:3])
    info = {name: np.concatenate(values) for name, values in batches.info.items()}
    return Deal(sender, candidates, target, info)


def dealer_for(catalog: Catalog, game: Game, seed: int) -> GameDealer:
    """A dealer for the caller alone. Its tables are built once, and go when the catalog does."""
    if catalog not in _dealers:
        new_dealer = partial(_new_dealer, table_of(catalog), catalog.columns)
        _dealers[catalog] = lru_cache(_DEALERS_KEPT)(new_dealer)
    return _dealers[catalog](game).with_seed(seed)


def _new_dealer(table: Table, columns: Mapping[str, Column], game: Game) -> GameDealer:
    dealer = GameDealer(table, game, 0, None, columns)
    dealer.games *= _SHUFFLES_PER_EPOCH
    return dealer
