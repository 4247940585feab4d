"""Games whose candidates come from the target's group, and may be fewer where that is small.

A *unit* is what a line-up shows at most once: a class or an instance, as far as it lies in one
group. Each group is played as a whole catalog is, so `lineups.py` and `evening.py` make it fair.
How many candidates a game has depends on its group alone, and so says nothing of the target.
"""

from collections.abc import Mapping

import numpy as np
import xxhash

from .._arrays import Flags, Floats, Ints
from .._errors import OptionError, some, warn
from .._runtime.threads import stop_if_abandoned
from .._table.columns import Column
from .._table.groups import NO_VALUE, combined, require_values, values_in
from .cast import Cast
from .dice import Dice
from .distractors import Rule
from .evening import EvenedCast, capped
from .lineups import UNSHOWN, Lineups
from .weighted_cast import ticket_outside, tickets_for


class Groups:
    """The cast and the rule for distractors of a game with `within` or `at_least`."""

    def __init__(self, cast: Cast, columns: Mapping[str, Column]) -> None:
        game = cast.game
        groups = _groups_of_items(cast, columns)
        self.fingerprint = xxhash.xxh3_64_hexdigest(groups.astype("<i8").tobytes())
        cast = _without_small_groups(cast, groups)
        classes = _Units(cast, groups, cast.table.labels)
        instances = _Units(cast, groups, cast.table.instances)
        self._classes, self._instances = classes, instances
        self._sizes = np.minimum(_most_candidates(cast, groups), game.candidates)
        self._size = game.candidates
        self._units = units = instances if game.distractors in ("same_class", "any") else classes

        weights = units.weights
        wanted = capped(weights, units.groups, game.candidates)
        if wanted is not None and game.draw is None:
            cast = _EvenedUnits(cast, units, wanted)
            weights = wanted
        elif wanted is not None and cast.draws_classes:
            warn(
                f"with draw={game.draw!r}, some candidates are the target more often than others "
                "of their group, which a receiver can learn. The default draw is fair"
            )
        self.cast = cast
        self.distractors: Rule = self._from_other_classes
        if game.distractors != "other_class":
            self._lineups = Lineups(weights, units.groups, game.candidates)
            self.distractors = self._from_distinct_units

    def _from_distinct_units(self, dice: Dice, targets: Ints) -> Ints:
        units = self._lineups.companions(dice, self._units.of_item[targets])
        items = self._units.pick(dice.fork("item").each(self._size - 1), units)
        return np.where(units == UNSHOWN, UNSHOWN, items)

    def _from_other_classes(self, dice: Dice, targets: Ints) -> Ints:
        """One by one, each from the group without the target's class and the instances so far."""
        classes, instances = self._classes, self._instances
        own = classes.of_item[targets]
        groups = classes.groups[own]
        items = np.full((len(targets), self._size - 1), UNSHOWN)
        for slot in range(self._sizes[groups].max() - 1):
            stop_if_abandoned()
            games = np.flatnonzero(slot < self._sizes[groups] - 1)
            taken = instances.of_item[items[games, :slot]]
            starts = np.column_stack([classes.edges[own[games]], instances.edges[taken]])
            ends = np.column_stack([classes.edges[own[games] + 1], instances.edges[taken + 1]])
            first = classes.group_edges[groups[games], None]
            total = classes.group_edges[groups[games] + 1] - first[:, 0]
            starts, ends = np.sort(starts - first), np.sort(ends - first)
            tickets = ticket_outside(dice[games].fork(slot), total, starts, ends)
            items[games, slot] = classes.holders(first[:, 0] + tickets)
        return items


class _Units:
    """The classes or the instances of each group. Each holds a run of its items' tickets."""

    def __init__(self, cast: Cast, groups: Ints, of_table: Ints) -> None:
        """`groups` and `of_table`, the classes or instances, have an entry for each item."""
        items = np.flatnonzero(cast.item_weights)
        table = cast.table
        items = items[np.lexsort((table.instances[items], table.labels[items], groups[items]))]
        groups = groups[items]
        weights = cast.item_weights[items]
        is_first = (np.diff(groups, prepend=-1) != 0) | (np.diff(of_table[items], prepend=-1) != 0)
        units = np.cumsum(is_first) - 1

        self.of_item = np.zeros(len(table), np.int64)
        self.of_item[items] = units
        self.groups = groups[is_first]
        self.weights: Floats = np.bincount(units, weights).astype(np.float64)
        self._items = items
        self._item_edges = np.concatenate([[0], np.cumsum(tickets_for(weights, groups))])
        self.edges = self._item_edges[np.append(np.flatnonzero(is_first), len(items))]
        """Unit u holds the tickets from `edges[u]` up to `edges[u + 1]`."""
        self.group_edges = self._item_edges[np.searchsorted(groups, np.arange(groups[-1] + 2))]

    def holders(self, tickets: Ints) -> Ints:
        return self._items[np.searchsorted(self._item_edges, tickets, side="right") - 1]

    def pick(self, dice: Dice, units: Ints) -> Ints:
        """An item of each unit, drawn as a target is."""
        starts, ends = self.edges[:-1][units], self.edges[1:][units]
        return self.holders(starts + dice.below(ends - starts))


class _EvenedUnits(EvenedCast):
    _purpose = "even groups"

    def __init__(self, cast: Cast, units: _Units, wanted: Floats) -> None:
        super().__init__(cast, units.of_item, units.weights, wanted)
        self._pick = units.pick

    def _targets_of_units(self, dice: Dice, units: Ints) -> Ints:
        return self._pick(dice, units)


def _groups_of_items(cast: Cast, columns: Mapping[str, Column]) -> Ints:
    """Only the values of possible targets count, so a sender's sketch needs none."""
    table = cast.table
    items = np.flatnonzero(cast.item_weights)
    values = [np.zeros_like(items)]
    for name in cast.game.within or ():
        values.append(values_in(name, table, columns).numbers[items])
        require_values(name, table, items, values[-1] == NO_VALUE)
    if cast.game.distractors == "same_class":
        values.append(table.labels[items])
    groups = np.zeros(len(table), np.int64)
    groups[items] = combined(*values)
    return groups


def _most_candidates(cast: Cast, groups: Ints) -> Ints:
    """For each group, how many candidates it can give to any of its targets."""
    table, game = cast.table, cast.game
    items = np.flatnonzero(cast.item_weights)
    groups = groups[items]
    classes = combined(groups, table.labels[items])
    is_new_class = _is_first(classes)
    is_new_instance = _is_first(combined(groups, table.instances[items]))
    class_counts = np.bincount(groups[is_new_class])
    instance_counts = np.bincount(groups[is_new_instance])
    if game.distractors == "classes":
        return class_counts
    if game.distractors == "other_class":
        largest_class = np.zeros_like(class_counts)
        np.maximum.at(largest_class, groups[is_new_class], np.bincount(classes[is_new_instance]))
        return 1 + instance_counts - largest_class
    if game.match != "instance":  # In a group of one class, every candidate would be right.
        return np.where(class_counts > 1, instance_counts, 1)
    return instance_counts


def _is_first(numbers: Ints) -> Flags:
    """Marks where each number first appears. `combined` gives them in that order."""
    return np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0


def _without_small_groups(cast: Cast, groups: Ints) -> Cast:
    game = cast.game
    needed = game.at_least or game.candidates
    sizes = _most_candidates(cast, groups)
    is_small = sizes < needed
    if not is_small.any():
        return cast
    rules = f"{needed} candidates with distractors={game.distractors!r}"
    if is_small.all():
        raise OptionError(
            f"no group can give {rules}, and the best gives {sizes.max()}: use fewer candidates, "
            "at_least, larger groups, or other distractors such as 'any'"
        )
    is_lost = (cast.item_weights > 0) & is_small[groups]
    keys = some([cast.table.keys[item] for item in np.flatnonzero(is_lost).tolist()])
    advice = ""
    if (sizes[is_small] >= 2).any():
        advice = ". With at_least=2, smaller groups play too"
    warn(
        f"never shown, as their groups cannot give {rules} ({is_small.sum():,} of "
        f"{len(sizes):,} groups, {is_lost.sum():,} items): {keys}{advice}"
    )
    return cast.without_targets(is_lost)
