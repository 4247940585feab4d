"""Chooses the items that the options `classes` and `per_class` keep."""

import difflib
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Flags, Ints
from .._errors import DataError, OptionError, some
from .._runtime.faults import passing_faults
from .._text import PathLike, read_lines
from .table import PHOTO, Table, composed


def class_names(classes: Iterable[str] | PathLike, table: Table) -> list[str]:
    """Reads the `classes` option: names, or a text file with one on each line."""
    if isinstance(classes, str | os.PathLike):
        with passing_faults(f"read {os.fspath(classes)}"):
            return _read_class_list(os.fspath(classes), table)
    names = list(classes) if isinstance(classes, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f"classes must be a list of names or a text file; got {classes!r}")
    return names


def known_classes(classes: Iterable[str] | PathLike, table: Table) -> set[str]:
    """The `classes` option, as the table spells them. Raises if it has no such class."""
    spelled = {composed(name): name for name in table.classes}
    names = class_names(classes, table)
    unknown = [name for name in names if composed(name) not in spelled]
    if unknown:
        raise OptionError(_no_such_class(table, unknown))
    return {spelled[composed(name)] for name in names}


def first_of_each_class(table: Table, count: int) -> Flags:
    """Marks each class's first `count` photos in each split, and the sketches of those.

    Sketches that have no photo are counted apart, and as many of them are marked.
    """
    is_sketch = table.views != PHOTO
    counted = np.flatnonzero(~is_sketch | without_photo(table))
    class_and_split = table.labels[counted] * len(table.split_names) + table.splits[counted]
    groups = 2 * class_and_split + is_sketch[counted]
    firsts = counted[rank_in_group(groups, counted) < count]
    keep: Flags = is_sketch & np.isin(table.instances, table.instances[firsts])
    keep[firsts] = True
    return keep


def without_photo(table: Table) -> Flags:
    """Marks the items whose instance has no photo."""
    return ~np.isin(table.instances, table.instances[table.items("photo")])


def rank_in_group(groups: Ints, keys: NDArray[Any]) -> Ints:
    """For each element, how many of its group have a lower key."""
    order = np.lexsort((keys, groups))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _read_class_list(path: str, table: Table) -> list[str]:
    known = set(table.classes)
    names = []
    for number, line in enumerate(read_lines(path), start=1):
        tidy = line.strip().strip(",;\t").strip().strip('"').strip()
        # The line as it stands comes first, since a folder's name may hold any character.
        spellings = (line, line.strip(), tidy, tidy.replace("\\", "/").rstrip("/"))
        found = [name for name in map(composed, spellings) if name and name in known]
        if found:
            names.append(found[0])
        elif tidy and not tidy.startswith("#"):
            raise DataError(f"{path}, line {number}: {_no_such_class(table, [tidy])}")
    if not names:
        raise DataError(f"{path} names no class")
    return names


def _no_such_class(table: Table, names: list[str]) -> str:
    close = difflib.get_close_matches(names[0], table.classes, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {some(table.classes)}."
    return f"the data set has no class {some(names)}. {hint}"
