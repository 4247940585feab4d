"""Groups: the items that have equal values in some columns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Flags, Ints
from .._errors import OptionError, some
from .columns import Column, holds_texts
from .table import Table, composed

NO_VALUE = -1


class Values(NamedTuple):
    """A column whose distinct values have been numbered."""

    numbers: Ints
    """For each item, a place in `distinct`, or `NO_VALUE` for NaN and an empty text."""
    distinct: Sequence[Any] | Column

    def names(self) -> list[str]:
        """A text for each value, which is the same whether a file's 3 was read as 3.0 or "3"."""
        return [_name(value) for value in self.distinct]


def column_names(option: str, given: Any) -> tuple[str, ...]:
    """Reads one name or a list of them. Their order makes no difference."""
    names = [given] if isinstance(given, str) else given
    is_list = isinstance(names, list | tuple)
    if not is_list or not all(isinstance(name, str) for name in names):
        raise OptionError(f"{option} must be a column's name or a list of them; got {given!r:.80}")
    return tuple(sorted(set(names)))


def values_in(name: str, table: Table, columns: Mapping[str, Column]) -> Values:
    """`"class"` stands for the items' classes, unless a column has that name."""
    if name == "class" and name not in columns:
        return Values(table.labels, table.classes)
    column = columns[name]
    if holds_texts(column):
        return _numbered_texts(column.tolist())
    rows = column.reshape(len(column), -1)
    if rows.shape[1] == 1:  # Many times faster than comparing rows.
        distinct, numbers = np.unique(rows.ravel(), return_inverse=True)
    else:
        distinct, numbers = np.unique(rows, axis=0, return_inverse=True)
    has_gap = np.isnan(rows).any(axis=1)
    return Values(np.where(has_gap, NO_VALUE, numbers.ravel()), distinct)


def require_values(name: str, table: Table, items: Ints, has_gap: Flags) -> None:
    """Items that lack a value need have nothing in common, so they do not make a group."""
    if has_gap.any():
        keys = some([table.keys[item] for item in items[has_gap]])
        raise OptionError(
            f"column {name!r} has no value for {keys}, so their group is unknown: "
            "fill the gaps, or leave those items out with catalog.select"
        )


def combined(first: Ints, *others: Ints) -> Ints:
    """Numbers the combinations of these numbers from 0, in the order of their first appearance."""
    numbers = first
    for more in others:
        pairs = numbers * (more.max() + 1) + more
        numbers = np.unique(pairs, return_inverse=True)[1]
    _, firsts, numbers = np.unique(numbers, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]


def _numbered_texts(texts: list[Any]) -> Values:
    places: dict[str, int] = {}
    numbers = {}
    for text in dict.fromkeys(texts):
        numbers[text] = places.setdefault(_name(text), len(places)) if text else NO_VALUE
    return Values(np.array([numbers[text] for text in texts]), list(places))


def _name(value: Any) -> str:
    if isinstance(value, str):
        return composed(value)
    if isinstance(value, tuple | np.ndarray):
        return json.dumps([_name(one) for one in value])
    if value.dtype.kind in "biu" or (value.dtype.kind == "f" and float(value).is_integer()):
        return str(int(value))
    return str(value)
