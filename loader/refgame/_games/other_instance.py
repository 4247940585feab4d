"""Mends line-ups of any instances for `match="other_instance"`.

As drawn, one may show the sender's own instance, or nothing but its class.
"""

import numpy as np

from .._arrays import Ints
from .._errors import OptionError
from .cast import Cast
from .dice import Dice
from .weighted_cast import ticket_outside, tickets_for


class StandIns:
    """Replaces a distractor with another instance, which is weighted as targets are."""

    def __init__(self, cast: Cast, size: int) -> None:
        self._cast = cast
        possible = np.flatnonzero(cast.instance_weights)
        if len(possible) <= size:
            raise OptionError(
                f"match='other_instance' with {size} candidates needs {size + 1} instances, but "
                f"only {len(possible)} can be targets: use fewer candidates"
            )
        # In the order of their classes, so that each class has one run of tickets.
        self._instances = possible[np.argsort(cast.instance_labels[possible], kind="stable")]
        self._places = np.zeros(len(cast.instance_weights), np.int64)
        self._places[self._instances] = np.arange(len(possible))
        tickets = tickets_for(cast.instance_weights[self._instances], np.zeros_like(possible))
        self._edges = np.concatenate([[0], np.cumsum(tickets)])
        labels = cast.instance_labels[self._instances]
        firsts = np.searchsorted(labels, np.arange(len(cast.table.classes) + 1))
        self._class_edges = self._edges[firsts]

    def mend(self, dice: Dice, senders: Ints, lineups: Ints) -> None:
        """Changes line-ups that start with their target, in place."""
        table = self._cast.table
        instances = table.instances[lineups]
        games, slots = np.nonzero(instances == table.instances[senders, None])
        shown = np.sort(self._places[instances[games]], axis=1)
        own = dice.fork("own")[games]
        lineups[games, slots] = self._outside(own, self._edges[shown], self._edges[shown + 1])

        labels = table.labels[senders, None]
        games = np.flatnonzero((table.labels[lineups] == labels).all(axis=1))
        labels = labels[games]
        own = dice.fork("wrong")[games]
        slots = 1 + own.fork("slot").below(lineups.shape[1] - 1)
        edges = self._class_edges
        lineups[games, slots] = self._outside(own, edges[labels], edges[labels + 1])

    def _outside(self, dice: Dice, starts: Ints, ends: Ints) -> Ints:
        """For each die, an item whose tickets are in none of its row of runs, which rise."""
        tickets = ticket_outside(dice, self._edges[-1], starts, ends)
        instances = self._instances[np.searchsorted(self._edges, tickets, side="right") - 1]
        return self._cast.receivers.of_instance(dice.fork("item"), instances)
