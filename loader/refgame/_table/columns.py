"""Columns: further values for each item, such as attributes or captions.

A column is a read-only array whose first axis goes over items. Numbers keep their type and shape.
Texts are objects: a `str` for each item, or a tuple of them for each.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import OptionError, some
from .._runtime.locks import cached_property

Column = NDArray[Any]
ColumnReaders = Mapping[str, Callable[[], Column]]
"""For each name, what reads that column for all records."""


def text_column(texts: Sequence[str | tuple[str, ...]]) -> Column:
    """NumPy's own text types would pad each text to the longest, and drop a zero at its end."""
    return read_only(np.fromiter(texts, object, len(texts)))


def read_only(column: Column) -> Column:
    column.flags.writeable = False
    return column


def holds_texts(column: Column) -> bool:
    return bool(column.dtype == object)


def holds_several_texts(column: Column) -> bool:
    return holds_texts(column) and isinstance(column.flat[0], tuple)


class SourceColumns:
    """A source's own columns. Each is read when first asked for, and then kept."""

    def __init__(self, find: Callable[[], ColumnReaders]) -> None:
        self._find = find
        self._read: dict[str, Column] = {}

    @cached_property
    def readers(self) -> ColumnReaders:
        return self._find()

    def read(self, name: str) -> Column:
        if name not in self._read:
            self._read[name] = read_only(self.readers[name]())
        return self._read[name]


class AddedColumn(NamedTuple):
    """A column that the user gave to a catalog, and that its parts inherit."""

    values: Column
    records: Ints
    """The record that each value belongs to, in rising order."""


class ItemColumn(NamedTuple):
    """Item `i` has `values[rows[i]]`. So the parts of a catalog share one copy of the values."""

    values: Column
    rows: Ints


class Columns(Mapping[str, Column]):
    """A catalog's columns by name, each in the order of its items."""

    def __init__(self, records: Ints, own: SourceColumns, added: Mapping[str, AddedColumn]) -> None:
        self._records = records
        self._own = own
        self._added = added
        self._in_order: dict[str, Column] = {}

    def locate(self, name: str) -> ItemColumn:
        """Where the items' values are, without copying any."""
        if name in self._added:
            values, records = self._added[name]
            return ItemColumn(values, np.searchsorted(records, self._records))
        if name not in self:
            raise NoSuchColumn(f"there is no column {name!r}; there are {some(self, 20) or 'none'}")
        return ItemColumn(self._own.read(name), self._records)

    def __getitem__(self, name: str) -> Column:
        if name not in self._in_order:
            values, rows = self.locate(name)
            self._in_order[name] = read_only(values if len(rows) == len(values) else values[rows])
        return self._in_order[name]

    def __contains__(self, name: object) -> bool:
        return name in self._added or name in self._own.readers

    def __iter__(self) -> Iterator[str]:
        return iter({**self._own.readers, **self._added})

    def __len__(self) -> int:
        return len({*self._own.readers, *self._added})

    def __repr__(self) -> str:
        return f"<Columns: {some(self, 20) or 'none'}>"


class NoSuchColumn(OptionError, KeyError):
    """Also a `KeyError`, which `Mapping.get` relies on."""

    __str__ = OptionError.__str__  # `KeyError` would put the message in quotes.
