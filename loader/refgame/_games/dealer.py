"""Deals the games of a `Game`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import fields
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import OptionError, some, warn
from .._table.columns import Column
from .._table.table import Table
from .cast import Cast, matches
from .dice import Dice
from .distractors import RULES
from .game import Game
from .weighted_cast import WeightedCast


class Deal(NamedTuple):
    """Games as item numbers. Every array starts with the axes of the games' numbers."""

    sender: Ints
    """One item for each game, or a row of them."""
    candidates: Ints
    target: Ints
    """The right position, or the number of candidates if none is right."""
    info: Mapping[str, NDArray[Any]] = {}
    """More for the batch's `info`: numbers, which become tensors, or texts, which become lists."""


class Dealer(Protocol):
    """Rules that are bound to a table and a seed."""

    games: int
    """The number of games in an epoch."""
    images_per_game: int
    is_pool: bool
    """Whether a batch's games share their candidates."""
    games_per_pool: int | None
    """The size that pools must have, if not any."""

    def describe(self) -> str:
        """Differs between rules that give different games."""

    def deal(self, epoch: int, numbers: Ints) -> Deal:
        """The games with these numbers, which come as `[batches, games in a batch]`."""


class GameDealer:
    games_per_pool: int | None = None

    def __init__(
        self,
        table: Table,
        game: Game,
        seed: int,
        games: int | None,
        columns: Mapping[str, Column] = {},
    ) -> None:
        cast = Cast(table, game) if game.weights is None else WeightedCast(table, game, columns)
        self.cast, self.is_pool = cast, game.distractors == "batch"
        if len(table.split_names) > 1:
            warn(f"these games mix the splits {some(table.split_names)}: pass catalog.splits[name]")
        self._run = Dice.seeded(seed)
        self.games = games or len(cast.senders.items)
        self.images_per_game = 2 if self.is_pool else 1 + game.candidates
        self._distractors = None
        if not self.is_pool:
            self._distractors = RULES[game.distractors](cast, game.candidates)
        self._may_have_several_answers = self.is_pool or (
            game.distractors == "any" and game.match != "instance"
        )
        if self._may_have_several_answers:
            unit = "instance" if game.match == "instance" else "class"
            weights = cast.instance_weights if unit == "instance" else cast.class_weights
            if np.count_nonzero(weights) < 2:
                raise OptionError(
                    f"with only one {unit}, match={game.match!r} makes every candidate right"
                )

    def with_seed(self, seed: int) -> Self:
        """It shares all of this dealer's tables, since no seed bears on them."""
        dealer = copy(self)
        dealer._run = Dice.seeded(seed)
        return dealer

    def describe(self) -> str:
        # Only what differs from the defaults, so that a later option changes no saved state.
        game = self.cast.game
        changed = {f.name: own for f in fields(game) if (own := getattr(game, f.name)) != f.default}
        if isinstance(self.cast, WeightedCast):
            changed["weights"] = self.cast.fingerprint  # A column's name would hide new values.
        return f"Game({', '.join(f'{name}={value!r}' for name, value in changed.items())})"

    def deal(self, epoch: int, numbers: Ints) -> Deal:
        cast, shape, flat = self.cast, numbers.shape, numbers.ravel()
        dice = self._run.fork("games").fork(epoch).fork(flat)
        run = self._run.fork("shuffles")
        senders, targets = cast.pairs(run, dice, epoch, self.games, flat)
        senders = senders.reshape(shape)

        if self._distractors is None:
            candidates, target = pooled(dice, targets.reshape(shape), cast.game.shuffle)
            seen = candidates[:, None, :]
        else:
            lineup = np.column_stack([targets, self._distractors(dice.fork("others"), targets)])
            order = dice.fork("order").order(lineup.shape[1])
            seen = candidates = np.take_along_axis(lineup, order, axis=1).reshape(*shape, -1)
            target = order.argmin(axis=1).reshape(shape)

        if not self._may_have_several_answers:
            return Deal(senders, candidates, target)
        return Deal(
            senders,
            candidates,
            target,
            {"correct": matches(cast.table, cast.game.match, senders[..., None], seen)},
        )


def pooled(dice: Dice, targets: Ints, shuffle: bool) -> tuple[Ints, Ints]:
    """Each row of `targets` as a pool, and where each stands in it. Each game has a die."""
    if not shuffle:
        return targets, np.tile(np.arange(targets.shape[1]), (len(targets), 1))
    order = np.argsort(dice.fork("order").bits.reshape(targets.shape), axis=1, kind="stable")
    return np.take_along_axis(targets, order, axis=1), np.argsort(order, axis=1)
