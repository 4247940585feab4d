"""Marks the items of a table to keep."""

import difflib
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Flags, Ints
from .._errors import OptionError, some
from .table import PHOTO, Table, composed


def in_classes(table: Table, names: Collection[str]) -> Flags:
    label_of = {name: label for label, name in enumerate(table.classes)}
    if unknown := [name for name in names if composed(name) not in label_of]:
        raise OptionError(no_such_class(table, unknown))
    return np.isin(table.labels, [label_of[composed(name)] for name in names])


def no_such_class(table: Table, names: list[str]) -> str:
    close = difflib.get_close_matches(names[0], table.classes, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {some(table.classes)}."
    return f"the data set has no class {some(names)}. {hint}"


def first_of_each_class(table: Table, count: int) -> Flags:
    """Marks each class's first `count` photos in each split, and the sketches of those.

    Of sketches that match by class alone, it marks as many.
    """
    leading = np.flatnonzero((table.views == PHOTO) | without_photo(table))
    groups = table.labels[leading] * len(table.split_names) + table.splits[leading]
    kept = leading[rank_in_group(2 * groups + (table.views[leading] != PHOTO), leading) < count]
    keep: Flags = np.isin(table.instances, table.instances[kept]) & (table.views != PHOTO)
    keep[kept] = True
    return keep


def without_photo(table: Table) -> Flags:
    return ~np.isin(table.instances, table.instances[table.items("photo")])


def rank_in_group(groups: Ints, keys: NDArray[Any]) -> Ints:
    """For each element, how many of its group have a lower key."""
    order = np.lexsort((keys, groups))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
