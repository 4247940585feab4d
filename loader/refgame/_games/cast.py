"""Which items can be senders and which targets, and how each is drawn from the other."""

from copy import copy
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Ints
from .._errors import OptionError, TooLarge, some, warn
from .._runtime.locks import cached_property
from .._table.table import Table, View
from .dice import Dice, endless_shuffles
from .game import Game, Match

_LAST_POSITION = 2**63 - 1


class Runs(NamedTuple):
    """Where each group starts in a list that is sorted by group, and how long it is."""

    start: Ints
    length: Ints

    @classmethod
    def of(cls, groups: Ints, group_count: int) -> "Runs":
        firsts = np.flatnonzero(np.diff(groups, prepend=-1))
        start = np.zeros(group_count, np.int64)
        start[groups[firsts]] = firsts
        return cls(start, np.bincount(groups, minlength=group_count))

    def at(self, groups: Ints) -> tuple[Ints, Ints]:
        return self.start[groups], self.length[groups]

    def pick(self, dice: Dice, groups: Ints) -> Ints:
        """A uniform place in each of these groups' runs."""
        return self.start[groups] + dice.below(self.length[groups])


class Roster:
    """The items that one player can see, sorted by class and within that by instance."""

    def __init__(self, table: Table, items: Ints) -> None:
        self.items = items[np.lexsort((table.instances[items], table.labels[items]))]
        self.by_class = Runs.of(table.labels[self.items], len(table.classes))
        self.by_instance = Runs.of(table.instances[self.items], table.instance_count)
        self._has_one_of_each = self.by_instance.length.max(initial=0) == 1

    def of_class(self, dice: Dice, labels: Ints) -> Ints:
        return self.items[self.by_class.pick(dice, labels)]

    def of_instance(self, dice: Dice, instances: Ints) -> Ints:
        if self._has_one_of_each:
            return self.items[self.by_instance.start[instances]]
        return self.items[self.by_instance.pick(dice, instances)]


class Cast:
    """The senders and targets that a game's rules allow on a table. It holds no seed."""

    def __init__(self, table: Table, game: Game) -> None:
        self.table = table
        self.game = game
        self.receivers = Roster(table, items_of_view(table, "receiver", game.receiver))
        senders = items_of_view(table, "sender", game.sender)
        self.senders = Roster(table, self._with_targets(senders))
        self.classes = np.flatnonzero(self.senders.by_class.length)
        """The classes that can hold a target."""

    @property
    def draws_classes(self) -> bool:
        """Whether a game chooses its class first, so that all classes are equally likely."""
        return self.game.draw in ("class", "each_class")

    def pairs(
        self, run: Dice, dice: Dice, epoch: int, games: int, numbers: Ints
    ) -> tuple[Ints, Ints]:
        """The senders and targets of the games with these numbers, in an epoch of `games`.

        `dice` has a die for each game. `run` is one die for the shuffles that span many games.
        """
        senders = self._draw_senders(run, dice.fork("sender"), epoch, games, numbers)
        return senders, self._targets_of(dice.fork("target"), senders)

    def targets_in(self, dice: Dice, labels: Ints) -> Ints:
        """An item of each class in `labels`, drawn as a target is. Each die has a row of them."""
        stand_ins = self.senders.of_class(dice.fork("sender").each(labels.shape[1]), labels)
        return self._targets_of(dice.fork("item").each(labels.shape[1]), stand_ins)

    def targets_outside(self, dice: Dice, labels: Ints) -> Ints:
        """For each die, an item drawn as a target is, but not from its class in `labels`."""
        return self._targets_of(dice.fork("item"), self._senders_outside(dice, labels))

    def senders_of(self, dice: Dice, targets: Ints) -> Ints:
        """A sender for each of these, which must be possible targets."""
        return self._matching(self.senders, dice, targets)

    def without_targets(self, is_lost: Flags) -> "Cast":
        """The cast in which these items are never shown, and senders of only those never sent."""
        cast = copy(self)
        for name in ("class_weights", "instance_weights", "item_weights"):
            vars(cast).pop(name, None)
        cast._keep_receivers(self.receivers.items[~is_lost[self.receivers.items]])
        senders = self.senders.items
        cast.senders = Roster(self.table, senders[cast.match_counts(cast.receivers, senders) > 0])
        cast.classes = np.intersect1d(self.classes, self.table.labels[cast.senders.items])
        return cast

    def match_counts(self, roster: Roster, items: Ints) -> Ints:
        """For each of one player's items, how many of the other player's roster match it."""
        own = roster.by_instance.length[self.table.instances[items]]
        in_class = roster.by_class.length[self.table.labels[items]]
        counts = {"instance": own, "class": in_class, "other_instance": in_class - own}
        return counts[self.game.match]

    def _keep_receivers(self, items: Ints) -> None:
        self.receivers = Roster(self.table, items)

    def _draw_senders(self, run: Dice, dice: Dice, epoch: int, games: int, numbers: Ints) -> Ints:
        if not self.draws_classes:
            # One shuffle follows another across epochs, and the count of games must fit 64 bits.
            if games and epoch > _LAST_POSITION // games:
                last = _LAST_POSITION // games
                raise TooLarge(f"with these games, epoch may be at most {last:,}; got {epoch}")
            positions = epoch * games + numbers
            return self.senders.items[endless_shuffles(run, len(self.senders.items), positions)]
        labels = self._draw_classes(run, dice, epoch, numbers)
        return self.senders.of_class(dice.fork("item"), labels)

    def _draw_classes(self, run: Dice, dice: Dice, epoch: int, numbers: Ints) -> Ints:
        if self.game.draw == "class":
            return self.classes[dice.fork("class").below(len(self.classes))]
        # Each epoch starts a new shuffle, so that a batch with a game for each class has them all.
        return self.classes[endless_shuffles(run.fork(epoch), len(self.classes), numbers)]

    def _classes_outside(self, dice: Dice, labels: Ints) -> Ints:
        places = dice.fork("class").below(len(self.classes) - 1)
        places += self.classes[places] >= labels  # Steps over the class to avoid.
        return self.classes[places]

    def _senders_outside(self, dice: Dice, labels: Ints) -> Ints:
        if self.draws_classes:
            return self.senders.of_class(dice.fork("item"), self._classes_outside(dice, labels))
        start, count = self.senders.by_class.at(labels)
        places = dice.below(len(self.senders.items) - count)
        return self.senders.items[skipping(places, start, count)]

    def _targets_of(self, dice: Dice, senders: Ints) -> Ints:
        return self._matching(self.receivers, dice, senders)

    def _matching(self, roster: Roster, dice: Dice, items: Ints) -> Ints:
        """For each of one player's items, a match from the other player's roster."""
        instances = self.table.instances[items]
        if self.game.match == "instance":
            return roster.of_instance(dice, instances)
        labels = self.table.labels[items]
        if self.game.match == "class":
            return roster.of_class(dice, labels)
        start, count = roster.by_instance.at(instances)
        places = roster.by_class.start[labels] + dice.below(roster.by_class.length[labels] - count)
        return roster.items[skipping(places, start, count)]

    @cached_property
    def instance_labels(self) -> Ints:
        return self.table.instance_labels()

    @cached_property
    def class_weights(self) -> Floats:
        """How often each class holds the target, up to a factor."""
        senders = self.senders.by_class.length
        return (senders > 0 if self.draws_classes else senders).astype(np.float64)

    @cached_property
    def instance_weights(self) -> Floats:
        """How often each instance is the target, up to a factor."""
        labels = self.instance_labels
        per_sender = self.class_weights / np.maximum(self.senders.by_class.length, 1)
        sent: Floats = self.senders.by_instance.length * per_sender[labels]
        if self.game.match == "instance":
            return sent
        shown = self.receivers.by_instance.length
        shown_in_class = self.receivers.by_class.length[labels]
        if self.game.match == "class":
            return shown * (self.class_weights[labels] / np.maximum(shown_in_class, 1))
        # An instance's senders spread their weight over the other instances' items in its class.
        given = sent / np.maximum(shown_in_class - shown, 1)
        received: Floats = np.bincount(labels, given)[labels] - given
        return shown * received

    @cached_property
    def item_weights(self) -> Floats:
        """How often each of the table's items is the target, up to a factor."""
        items = self.receivers.items
        per_item = self.instance_weights / np.maximum(self.receivers.by_instance.length, 1)
        weights = np.zeros(len(self.table))
        weights[items] = per_item[self.table.instances[items]]
        return weights

    def _with_targets(self, senders: Ints) -> Ints:
        """Those senders that the receiver's view has a match for."""
        table = self.table
        match = self.game.match
        own = self.receivers.by_instance.length[table.instances[senders]]
        in_class = self.receivers.by_class.length[table.labels[senders]]
        alone = senders[(own == in_class) & (own > 0)]
        if match == "other_instance" and alone.size:
            names = [table.classes[label] for label in np.unique(table.labels[alone])]
            raise OptionError(
                f"match='other_instance' needs two instances in each class, but {some(names)} "
                "can show only one: add images, or leave such classes out with `classes`"
            )
        playable = (own if match == "instance" else in_class) > 0
        if not playable.all():
            keys = some([table.keys[item] for item in senders[~playable]])
            if not playable.any():
                advice = ". Play match='class'" if match == "instance" and in_class.any() else ""
                raise OptionError(f"no sender has a match in the receiver's view: {keys}{advice}")
            warn(f"never senders, as nothing in the receiver's view matches them: {keys}")
        return senders[playable]


def matches(table: Table, match: Match, senders: Ints, candidates: Ints) -> Flags:
    """Whether each candidate is a right answer. The sender's own instance always is one."""

    def same(column: Ints) -> Flags:
        # A pool compares all pairs, which is several times faster on narrow numbers.
        narrow = np.min_scalar_type(len(table))
        equal: Flags = column[senders].astype(narrow) == column[candidates].astype(narrow)
        return equal

    return same(table.instances if match == "instance" else table.labels)


def items_of_view(table: Table, player: str, view: View | None) -> Ints:
    """With no view, the sketches if there are any, and else the photos."""
    items = table.items(view or "sketch")
    if view is None and not len(items):
        return table.items("photo")
    if not len(items):
        raise OptionError(f"{player}={view!r}, but the catalog has no item of that view")
    return items


def skipping(places: Ints, start: Ints, length: Ints) -> Ints:
    """Maps places in a list that lacks the run at `start` to places in the whole list."""
    return np.where(places < start, places, places + length)
