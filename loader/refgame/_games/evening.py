"""The default draw, where one unit (a class or an instance) is the target too often.

A line-up shows a unit once, so one that holds more than 1/K of the targets would be the best guess
in every game. Some of its games therefore go to the other units. Those keep all their own games.
"""

import numpy as np

from .._arrays import Floats, Ints
from .cast import Cast
from .dice import Dice
from .game import Game
from .lineups import capped_rates, for_each_group

# Rounding must not make a unit with exactly 1/K seem to have more.
_TOLERANCE = 1 + 1e-9


def evened(cast: Cast, game: Game) -> Cast:
    """The cast for the line-ups of `game`. It is `cast` itself wherever those are fair."""
    if game.draw is not None or game.distractors == "batch":
        return cast
    # Among any instances, only `other_instance` treats classes apart: it drops line-ups of one.
    if game.distractors in ("classes", "other_class") or game.match == "other_instance":
        weights = cast.class_weights
        wanted = capped(weights, np.zeros(len(weights), np.int64), game.candidates)
        if wanted is not None:
            if game.distractors == "other_class":
                # A class may be shown twice, so any difference in size would still tell.
                wanted = (weights > 0) * (_total(weights) / np.count_nonzero(weights))
            cast = _EvenedClasses(cast, wanted)
    if game.distractors in ("same_class", "any"):
        labels = cast.instance_labels
        groups = labels if game.distractors == "same_class" else np.zeros_like(labels)
        wanted = capped(cast.instance_weights, groups, game.candidates)
        if wanted is not None:
            cast = _EvenedInstances(cast, wanted)
    return cast


class EvenedCast(Cast):
    """Draws as another cast does, and then moves games between units until each has its share."""

    _purpose: str

    def __init__(self, cast: Cast, units: Ints, given: Floats, wanted: Floats) -> None:
        """`units` has an entry for each item, and the two lists of weights one for each unit."""
        self.table = cast.table
        self.game = cast.game
        self.receivers = cast.receivers
        self.senders = cast.senders
        self.classes = cast.classes
        self._cast = cast
        self._units = units
        self._share_kept = np.divide(wanted, given, out=np.ones(len(given)), where=given > 0)
        self._gaining = np.flatnonzero(wanted > given)
        self._gains = np.cumsum((wanted - given)[self._gaining])

    def pairs(
        self, run: Dice, dice: Dice, epoch: int, games: int, numbers: Ints
    ) -> tuple[Ints, Ints]:
        senders, targets = self._cast.pairs(run, dice, epoch, games, numbers)
        dice = dice.fork(self._purpose)
        moves = dice.fork("moves").uniform() >= self._share_kept[self._units[targets]]
        dice = dice[moves]
        points = dice.fork("unit").uniform() * self._gains[-1]
        units = self._gaining[np.searchsorted(self._gains, points)]
        targets[moves] = self._targets_of_units(dice.fork("target"), units)
        senders[moves] = self.senders_of(dice.fork("sender"), targets[moves])
        return senders, targets

    def targets_in(self, dice: Dice, labels: Ints) -> Ints:
        return self._cast.targets_in(dice, labels)

    def _targets_of_units(self, dice: Dice, units: Ints) -> Ints:
        raise NotImplementedError


class _EvenedClasses(EvenedCast):
    _purpose = "even classes"

    def __init__(self, cast: Cast, wanted: Floats) -> None:
        super().__init__(cast, cast.table.labels, cast.class_weights, wanted)
        self.class_weights = wanted
        self.instance_weights = cast.instance_weights * self._share_kept[cast.instance_labels]

    def targets_outside(self, dice: Dice, labels: Ints) -> Ints:
        """Only `other_class` asks for these, and its classes are all equally likely."""
        others = self._classes_outside(dice, labels)
        items = self._targets_of_units(Dice(dice.bits.ravel()), others.ravel())
        return items.reshape(others.shape)

    def _targets_of_units(self, dice: Dice, units: Ints) -> Ints:
        return self.targets_in(dice, units[:, None])[:, 0]


class _EvenedInstances(EvenedCast):
    _purpose = "even instances"

    def __init__(self, cast: Cast, wanted: Floats) -> None:
        super().__init__(cast, cast.table.instances, cast.instance_weights, wanted)
        self.instance_weights = wanted
        by_class = np.bincount(cast.instance_labels, wanted, len(cast.table.classes))
        self.class_weights = by_class.astype(np.float64)

    def _targets_of_units(self, dice: Dice, units: Ints) -> Ints:
        return self.receivers.of_instance(dice, units)


def heavy_groups(weights: Floats, groups: Ints, size: int) -> Ints:
    """The groups in which a unit has more than 1/`size` of the weight.

    In a group with fewer than `size` units, that is more than an even share.
    """
    totals = np.bincount(groups, weights)
    shares = np.minimum(np.bincount(groups, weights > 0), size)
    is_heavy = weights * shares[groups] > totals[groups] * _TOLERANCE
    return np.unique(groups[is_heavy])


def capped(weights: Floats, groups: Ints, size: int) -> Floats | None:
    """Weights with the same total in each group, and no heavy unit. `None` if none is heavy now."""
    heavy = heavy_groups(weights, groups, size)
    if not heavy.size:
        return None
    units = np.flatnonzero((weights > 0) & np.isin(groups, heavy))
    ranked = units[np.lexsort((-weights[units], groups[units]))]
    own = groups[ranked]
    rates = for_each_group(lambda run: capped_rates(run, min(len(run), size)), weights[ranked], own)
    shown = np.minimum(np.bincount(own)[own], size)
    wanted = weights.copy()
    wanted[ranked] = np.concatenate(rates) * (np.bincount(groups, weights)[own] / shown)
    return wanted


def _total(weights: Floats) -> float:
    # Unlike `sum`, `cumsum` adds in one order on every machine.
    return float(np.cumsum(weights)[-1])
