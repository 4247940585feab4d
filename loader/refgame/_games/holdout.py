"""Chooses classes or instances to hold out. Like games, the choice is the same in every release."""

from numbers import Integral

import numpy as np

from .._arrays import Flags, Ints
from .._errors import OptionError, some
from .._options import finite, whole
from .._table.narrow import rank_in_group
from .._table.table import Table
from .dice import Dice


def held_out_classes(table: Table, amount: float, seed: int) -> Flags:
    sizes = np.array([len(table.classes)])
    count = _counts("classes", amount, sizes)[0]
    shuffled = Dice.seeded(seed).fork("held-out classes").order(len(table.classes))[0]
    return np.isin(table.labels, shuffled[:count])


def held_out_instances(table: Table, amount: float, seed: int) -> Flags:
    """Takes `amount` of each class, but leaves each at least one instance."""
    labels = table.instance_labels()
    sizes = np.bincount(labels)
    counts = _counts("instances", amount, sizes)
    small = np.flatnonzero(counts >= sizes)
    if isinstance(amount, Integral) and small.size:
        names = some([table.classes[label] for label in small])
        raise OptionError(f"instances={amount} of each class would leave none of {names}")
    dice = Dice.seeded(seed).fork("held-out instances").fork(np.arange(len(labels)))
    held: Flags = rank_in_group(labels, dice.bits) < np.minimum(counts, sizes - 1)[labels]
    return held[table.instances]


def _counts(name: str, amount: float, sizes: Ints) -> Ints:
    """How many to take from groups of these sizes. `amount` is a count or a share."""
    if isinstance(amount, Integral):
        return np.full(len(sizes), whole(name, amount, 1))
    if not 0 < finite(name, amount) < 1:
        raise OptionError(f"{name} must be a count, or a share between 0 and 1; got {amount!r}")
    # Rounding the running total keeps the overall share right with many small classes.
    totals = np.floor(np.cumsum(sizes) * amount + 0.5)
    return np.diff(totals, prepend=0).astype(np.int64)
