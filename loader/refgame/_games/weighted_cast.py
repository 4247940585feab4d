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
        has_sender = self.match_counts(self.senders, items) > 0
        playable = has_sender & (weights > 0)
        if not playable.any():
            raise OptionError("every item that could be a target has the weight 0")
        lost = items[~has_sender & (weights > 0)]
        if lost.size:
            keys = some([table.keys[item] for item in lost])
            warn(f"never targets despite their weights, as no sender matches them: {keys}")

        self._weights = np.zeros(len(table))
        self._weights[items[playable]] = weights[playable]
        self._keep_receivers(items[playable])
        self.classes = np.flatnonzero(self.receivers.by_class.length)
        self.fingerprint = xxhash.xxh3_64_hexdigest(self._tickets.astype("<i8").tobytes())

    def _keep_receivers(self, items: Ints) -> None:
        table = self.table
        # Where `draw` chooses the class, weights count only within it.
        groups = table.labels[items] if self.draws_classes else np.zeros_like(items)
        self._tickets = np.zeros(len(table), np.int64)
        self._tickets[items] = tickets_for(self._weights[items], groups)
        self.receivers = WeightedRoster(table, items, self._tickets)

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

    @cached_property
    def item_weights(self) -> Floats:
        return self._tickets.astype(np.float64)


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


def ticket_outside(dice: Dice, total: Ints | int, starts: Ints, ends: Ints) -> Ints:
    """For each die, a ticket below `total` that is in none of its row of runs, which rise."""
    lengths = ends - starts
    tickets = dice.fork("ticket").below(total - lengths.sum(axis=1))
    starts_without_runs = ends - np.cumsum(lengths, axis=1)
    tickets += np.where(starts_without_runs <= tickets[:, None], lengths, 0).sum(axis=1)
    return tickets
