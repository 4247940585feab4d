"""Draws targets by the user's weights, and then a sender for each."""

from collections.abc import Mapping

import numpy as np
import xxhash

from .._arrays import Floats, Ints
from .._errors import OptionError, some, warn
from .._runtime.locks import cached_property
from .._table.columns import Column
from .._table.table import Table
from .cast import Cast, Roster, Runs, skipping
from .dice import Dice
from .game import Game
from .weights import weights_of

# Weights become whole numbers of tickets, which add up exactly, on every machine and at any skew.
# A die has 15 bits more than this, so the remainder that `below` takes is as good as uniform.
_TICKETS = 2**48


class WeightedRoster(Roster):
    """Picks an item by drawing one of its tickets."""

    def __init__(self, table: Table, items: Ints, tickets: Ints) -> None:
        """`tickets` has an entry for each of the table's items."""
        super().__init__(table, items)
        # The item at place i holds the tickets from `_edges[i]` up to `_edges[i + 1]`.
        self._edges = np.concatenate([[0], np.cumsum(tickets[self.items])])
        self.total = int(self._edges[-1])
        self.class_tickets = self._tickets_of(self.by_class)
        self.instance_tickets = self._tickets_of(self.by_instance)

    def _tickets_of(self, runs: Runs) -> Runs:
        first = self._edges[runs.start]
        return Runs(first, self._edges[runs.start + runs.length] - first)

    def holders(self, tickets: Ints) -> Ints:
        return self.items[np.searchsorted(self._edges, tickets, side="right") - 1]

    def of_class(self, dice: Dice, labels: Ints) -> Ints:
        return self.holders(self.class_tickets.pick(dice, labels))

    def of_instance(self, dice: Dice, instances: Ints) -> Ints:
        return self.holders(self.instance_tickets.pick(dice, instances))


class WeightedCast(Cast):
    """The cast of a game with `weights`. Items of weight 0 are not among its receivers."""

    receivers: WeightedRoster

    def __init__(self, table: Table, game: Game, columns: Mapping[str, Column]) -> None:
        super().__init__(table, game)
        items = self.receivers.items
        weights = weights_of(game.weights, table, columns, items)
        has_sender = self._sender_counts(items) > 0
        playable = has_sender & (weights > 0)
        if not playable.any():
            raise OptionError("every item that could be a target has the weight 0")
        lost = items[~has_sender & (weights > 0)]
        if lost.size:
            keys = some([table.keys[item] for item in lost])
            warn(f"never targets despite their weights, as no sender matches them: {keys}")

        items = items[playable]
        # Where `draw` chooses the class, weights count only within it.
        groups = table.labels[items] if self.draws_classes else np.zeros_like(items)
        tickets = np.zeros(len(table), np.int64)
        tickets[items] = tickets_for(weights[playable], groups)
        self.receivers = WeightedRoster(table, items, tickets)
        self.classes = np.flatnonzero(self.receivers.by_class.length)
        self.fingerprint = xxhash.xxh3_64_hexdigest(tickets.astype("<i8").tobytes())

    def pairs(
        self, run: Dice, dice: Dice, epoch: int, games: int, numbers: Ints
    ) -> tuple[Ints, Ints]:
        receivers = self.receivers
        own = dice.fork("target")
        if self.draws_classes:
            targets = receivers.of_class(own, self._draw_classes(run, own, epoch, numbers))
        else:
            targets = receivers.holders(own.below(receivers.total))
        return self.senders_of(dice.fork("sender"), targets), targets

    def targets_in(self, dice: Dice, labels: Ints) -> Ints:
        return self.receivers.of_class(dice.fork("item").each(labels.shape[1]), labels)

    def targets_outside(self, dice: Dice, labels: Ints) -> Ints:
        start, count = self.receivers.class_tickets.at(labels)
        tickets = dice.below(self.receivers.total - count)
        return self.receivers.holders(skipping(tickets, start, count))

    @cached_property
    def class_weights(self) -> Floats:
        tickets = self.receivers.class_tickets.length
        return (tickets > 0 if self.draws_classes else tickets).astype(np.float64)

    @cached_property
    def instance_weights(self) -> Floats:
        return self.receivers.instance_tickets.length.astype(np.float64)

    def _sender_counts(self, targets: Ints) -> Ints:
        """How many senders match each of these."""
        own = self.senders.by_instance.length[self.table.instances[targets]]
        in_class = self.senders.by_class.length[self.table.labels[targets]]
        counts = {"instance": own, "class": in_class, "other_instance": in_class - own}
        return counts[self.game.match]


def tickets_for(weights: Floats, groups: Ints) -> Ints:
    """Gives all groups the same total, and each item at least one. `groups` is sorted."""
    is_first = np.diff(groups, prepend=-1) != 0
    firsts = np.flatnonzero(is_first)
    groups = np.cumsum(is_first) - 1
    with np.errstate(under="ignore"):
        # The sum of the weights as given could overflow.
        scaled = weights / np.maximum.reduceat(weights, firsts)[groups]
        # Unlike `sum`, `bincount` adds in one order on every machine.
        shares = scaled / np.bincount(groups, scaled)[groups]
    tickets: Ints = np.maximum(np.rint(shares * (_TICKETS // len(firsts))), 1).astype(np.int64)
    return tickets
