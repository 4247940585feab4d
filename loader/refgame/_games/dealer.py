"""Turns game numbers into item numbers: what a dealer is, and the dealer of a `Game`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import fields
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from .._arrays import Flags, Ints
from .._errors import OptionError, some
from .._table.columns import Column
from .._table.table import Table
from .cast import Cast, matches
from .dice import Dice, ranks
from .distractors import RULES, Rule
from .evening import EvenedCast, evened
from .game import Game
from .groups import Groups
from .lineups import UNSHOWN
from .other_instance import StandIns
from .pools import pooled
from .weighted_cast import WeightedCast

COPY_OF = "copy_of"
"""In a deal's `info`, the number by which each game's texts and crops are drawn, if not its own."""


class Deal(NamedTuple):
    """Games as item numbers, which is what a sampler returns. Each array has an entry for each.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        deal = rg.samplers.deal(rg.Game(4), catalog, seed=0, epoch=0, numbers=[0, 1])
        assert deal.candidates.shape == (2, 4)
        first_target = catalog.keys[deal.candidates[0, deal.target[0]]]
    """

    sender: Ints
    """One item for each game, or a row of them, which is empty if the sender sees none."""
    candidates: Ints
    """A row of items for each game, or one item if the batch shares a pool.

    A row may end in -1s, if `info["shown"]` marks its other places. So may the sender's.
    """
    target: Ints
    """The right position, or the number of candidates if none is right."""
    info: Mapping[str, NDArray[Any]] = {}
    """More for the batch's `info`: numbers, which become tensors, or texts, which become lists.

    Games with the same number as `"copy_of"` get the same texts and crops.
    """


class Dealer(Protocol):
    """Rules that are bound to a table and a seed."""

    games: int
    """The number of games in an epoch."""
    images_per_game: int
    is_pool: bool
    """Whether a batch's games share their candidates."""
    games_per_pool: int | None
    """The size that pools must have, or `None` if any size will do."""
    is_searching: bool
    """Whether a game may take a search of the catalog, so that few should be dealt ahead."""
    is_fixed: bool
    """Whether every epoch has the same games, which then keep their texts too."""

    def describe(self) -> str:
        """A text for saved states, which differs between rules that give different games."""

    def deal(self, epoch: int, numbers: Ints) -> Deal:
        """`numbers` is `[batches, games in a batch]`, and each array starts with those axes."""


class GameDealer:
    """The `Dealer` of a `Game`. By default, an epoch has one game for each sender."""

    games_per_pool: int | None = None
    is_searching = False
    is_fixed = False

    def __init__(
        self,
        table: Table,
        game: Game,
        seed: int,
        games: int | None,
        columns: Mapping[str, Column] = {},
    ) -> None:
        if table.mixed_splits:
            raise OptionError(
                f"these games would mix the splits {some(table.mixed_splits)}: choose one with "
                "catalog.splits[name] or --split. The name 'all' joins them on purpose"
            )
        cast = Cast(table, game) if game.weights is None else WeightedCast(table, game, columns)
        self._given_cast = cast
        self.is_pool = game.distractors == "batch"
        self._groups = Groups(cast, columns) if game.within or game.at_least else None
        self._distractors: Rule | None = None
        if self._groups:
            cast = self._groups.cast
            self._distractors = self._groups.distractors
        elif not self.is_pool:
            cast = evened(cast, game)
            self._distractors = RULES[game.distractors](cast, game.candidates)
        self.cast = cast
        self.games = games or len(cast.senders.items)
        self.images_per_game = 2 if self.is_pool else 1 + game.candidates
        self._run = Dice.seeded(seed)
        if may_have_several_answers(game):
            _require_wrong_answers(cast)
        needs_mending = game.match == "other_instance" and game.distractors == "any"
        self._stand_ins = StandIns(cast, game.candidates) if needs_mending else None

    def with_seed(self, seed: int) -> Self:
        """A cheap copy. It shares this dealer's tables, which do not depend on the seed."""
        dealer = copy(self)
        dealer._run = Dice.seeded(seed)
        return dealer

    def distractors_of(self, dice: Dice, targets: Ints) -> Ints:
        """`[targets, K - 1]` in no useful order, for any items that can be targets."""
        assert self._distractors
        return self._distractors(dice, targets)

    def describe(self) -> str:
        # Only what differs from the defaults, so that a later option changes no saved state.
        game = self.cast.game
        changed = {
            option.name: getattr(game, option.name)
            for option in fields(game)
            if getattr(game, option.name) != option.default
        }
        if game.draw == "epoch":  # It deals the default's games, unless those are evened out.
            del changed["draw"]
        given = self._given_cast
        if isinstance(given, WeightedCast):
            changed["weights"] = given.fingerprint  # A column's name would hide new values.
        if self._groups and game.within:
            changed["within"] = self._groups.fingerprint
        options = ", ".join(f"{name}={value!r}" for name, value in changed.items())
        text = f"Game({options})"
        if isinstance(self.cast, EvenedCast):
            text += ", evened out"
        if self._stand_ins:
            text += ", without the sender's instance"
        return text

    def deal(self, epoch: int, numbers: Ints) -> Deal:
        cast = self.cast
        shape = numbers.shape
        numbers = numbers.ravel()
        dice = self._run.fork("games").fork(epoch).fork(numbers)
        senders, targets = cast.pairs(self._run.fork("shuffles"), dice, epoch, self.games, numbers)
        senders = senders.reshape(shape)

        if self._distractors is None:
            candidates, target = pooled(dice, targets.reshape(shape), cast.game.shuffle)
        else:
            lineups = np.column_stack([targets, self._distractors(dice.fork("others"), targets)])
            if self._stand_ins:
                self._stand_ins.mend(dice.fork("stand-ins"), senders.ravel(), lineups)
            candidates, target = shuffled(dice, lineups)
            candidates = candidates.reshape(*shape, -1)
            target = target.reshape(shape)

        seen = candidates[:, None, :] if self.is_pool else candidates
        return Deal(senders, candidates, target, masks_of(cast.table, cast.game, senders, seen))


def masks_of(table: Table, game: Game, senders: Ints, candidates: Ints) -> dict[str, Flags]:
    """`correct` and `shown`, where the game's rules call for them."""
    masks = {}
    if may_have_several_answers(game):
        masks["correct"] = matches(table, game.match, senders[..., None], candidates)
    if game.at_least:
        masks["shown"] = candidates != UNSHOWN
        if "correct" in masks:
            masks["correct"] &= masks["shown"]
    return masks


def shuffled(dice: Dice, lineups: Ints) -> tuple[Ints, Ints]:
    """Line-ups that start with their target in a random order, and where each target then is."""
    games, size = lineups.shape
    places = ranks(dice.fork("order"), size)
    if lineups[:, -1].min(initial=0) == UNSHOWN:  # Those stay last, and the others close ranks.
        places = (places + size * (lineups == UNSHOWN)).argsort(axis=1).argsort(axis=1)
    candidates = np.empty(lineups.size, lineups.dtype)
    candidates[places + size * np.arange(games)[:, None]] = lineups
    return candidates.reshape(games, size), places[:, 0].copy()


def may_have_several_answers(game: Game) -> bool:
    return game.distractors == "batch" or (game.distractors == "any" and game.match != "instance")


def copies_of_targets(candidates: Ints, target: Ints) -> Flags:
    """Marks each game's target, and the same item elsewhere among its candidates."""
    size = candidates.shape[-1]
    items = np.take_along_axis(candidates, np.minimum(target, size - 1)[..., None], axis=-1)
    copies: Flags = (candidates == items) & (target < size)[..., None]
    return copies


def first_games(dealer: Dealer) -> Deal:
    """As few games as can be dealt, to see their form."""
    return dealer.deal(0, np.arange(dealer.games_per_pool or 1)[None])


def require_batch_size(dealer: Dealer, size: int, name: str = "batch_size") -> None:
    if dealer.is_pool and 1 in (size, dealer.games):
        option = name if size == 1 else "games"
        raise OptionError(f"with {option}=1, a shared pool holds only the right candidate")
    if dealer.games_per_pool not in (None, size):
        raise OptionError(
            f"these games come in pools of {dealer.games_per_pool}, one to a batch, "
            f"so {name} must be {dealer.games_per_pool}; got {size}"
        )


def _require_wrong_answers(cast: Cast) -> None:
    match = cast.game.match
    unit = "instance" if match == "instance" else "class"
    weights = cast.instance_weights if unit == "instance" else cast.class_weights
    if np.count_nonzero(weights) < 2:
        raise OptionError(f"with only one {unit}, match={match!r} makes every candidate right")
