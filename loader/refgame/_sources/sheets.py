"""The named fields of a data set's files, joined into its table and its columns."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Ints
from .._errors import DataError
from .._table.column_types import column_of_cells, column_of_values
from .._table.columns import Column, text_column
from .roles import Field, Roles, class_aliases, table_of
from .scan import Findings, Scan


class Cells(list[str]):
    """A field's values as a text file writes them, so they may stand for numbers."""

    def __init__(self, cells: Sequence[str], separator: str = ",") -> None:
        super().__init__(cells)
        self.separator = separator


class Sheet(NamedTuple):
    """The rows of one file. A field reads as `Cells`, an array, or values as JSON has them."""

    path: str
    size: int
    fields: list[Field]
    places: Sequence[object]
    """Finds each row in messages, after the `unit`."""
    unit: str = "line"
    split: str = ""
    """The one that the file's name gives."""


class Items(NamedTuple):
    """Item i is `keys[i]`: the view `views[i]` of the row `rows[i]`."""

    keys: Sequence[str]
    rows: Ints
    views: Ints
    splits: Sequence[str]
    """For each row, the split that a name of a file or folder gives it, if any."""


class Sheets:
    """Several files' rows, one after the other. A field that a file lacks has gaps there."""

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        self.sheets = sheets
        self.paths = tuple(sheet.path for sheet in sheets)
        self._starts = [0, *accumulate(sheet.size for sheet in sheets)]
        parts: dict[str, dict[int, Field]] = {}
        aliases = class_aliases([[field.name for field in sheet.fields] for sheet in sheets])
        for number, sheet in enumerate(sheets):
            for field in sheet.fields:
                part = parts.setdefault(aliases.get(field.name, field.name), {})
                if number in part:
                    raise DataError(
                        f"{sheet.path} has several columns called {field.name!r}: rename them"
                    )
                part[number] = field
        sizes = [sheet.size for sheet in sheets]
        self.fields = {
            name: joined(name, list(map(part.get, range(len(sheets)))), sizes)
            for name, part in parts.items()
        }

    def place(self, row: int) -> str:
        number = bisect_right(self._starts[:-1], row) - 1
        sheet = self.sheets[number]
        return f"{sheet.path}, {sheet.unit} {sheet.places[row - self._starts[number]]}"

    def splits(self) -> list[str]:
        return [sheet.split for sheet in self.sheets for _ in range(sheet.size)]

    def scan(self, layout: str, root: str, items: Items, roles: Roles, findings: Findings) -> Scan:
        """Checks the roles' values, and makes the table. Each item gets its row's columns."""
        keys, rows, views, splits = items
        links = np.stack([np.arange(len(keys)), rows], axis=1)
        used, rows = np.unique(rows, return_inverse=True)
        fields = {
            role: field._replace(read=partial(_taken, field, used.tolist()))
            for role, field in roles.fields.items()
        }
        table = table_of(
            keys,
            replace(roles, fields=fields),
            rows=rows,
            views=views,
            splits=[splits[row] for row in used.tolist()] if any(splits) else None,
            place=lambda row: self.place(int(used[row])),
        )
        columns = (*roles.columns, *roles.unused_images)
        scan = Scan(layout, root, table, findings, sheets=self.paths, columns=columns, links=links)
        if "view" not in roles.fields:
            return scan
        if "instance" not in roles.fields:
            return replace(scan, is_unpaired=len(np.unique(table.views)) > 1)
        advice = "give each sketch its photo's instance, class and split"
        for row, name in enumerate(roles.fields["instance"].read()):
            if name is None or name == "":
                advice = f"the instance is blank in {self.place(row)}, so {advice}"
                break
        return replace(scan, pairing_advice=advice)

    def column(self, name: str, links: Ints, count: int) -> Column:
        """For `count` records. Each of the `links` is a record and a row that describes it.

        Where the rows of one record differ, each record gets several texts.
        """
        records, rows = links.T
        described, firsts = np.unique(records, return_index=True)
        values = self.fields[name].read()
        row_of = np.full(count, len(values))
        row_of[described] = rows[firsts]
        if len(described) < count:
            values = _concatenated([values, [None]])
        if isinstance(values, Cells):
            column = column_of_cells(name, values, self.place, values.separator)
        else:
            column = values if isinstance(values, np.ndarray) else column_of_values(name, values)

        has_nan = column.dtype.kind == "f"
        if len(rows) == len(described) or np.array_equal(
            column[rows], column[row_of[records]], equal_nan=has_nan
        ):
            return np.take(column, row_of, axis=0)
        texts: list[tuple[str, ...]] = [()] * count
        for record, value in zip(records.tolist(), column[rows].tolist(), strict=True):
            if value != "":
                texts[record] += value if isinstance(value, tuple) else (str(value),)
        return text_column(texts)


def joined(name: str, parts: Sequence[Field | None], sizes: Sequence[int]) -> Field:
    """The parts' values one after the other, with `size` gaps for a part that is None.

    Parts that number their classes differently are joined by name.
    """
    fields = list(filter(None, parts))
    lists = [field.class_names for field in fields if field.class_names]
    number_of: dict[str, int] = {}
    if any(names != lists[0] for names in lists):
        for class_name in (text for names in lists for text in names.values()):
            number_of.setdefault(class_name, len(number_of))
        lists = [dict(enumerate(number_of))]

    def piece(field: Field | None, size: int) -> Any:
        if not field:
            return [None] * size
        if not (number_of and field.class_names):
            return field.read()
        new_numbers = {old: number_of[text] for old, text in field.class_names.items()}
        return [new_numbers.get(value, value) for value in _plain(field.read())]

    return Field(
        name,
        lambda: _concatenated(list(map(piece, parts, sizes))),
        holds_images=any(field.holds_images for field in fields),
        class_names=lists[0] if lists else None,
        keeps_empty_classes=any(field.keeps_empty_classes for field in fields),
        is_costly=any(field.is_costly for field in fields),
    )


def _concatenated(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    pieces = [piece for piece in pieces if len(piece)]
    arrays = [piece for piece in pieces if isinstance(piece, np.ndarray)]
    if len(arrays) == len(pieces) and len({(a.dtype, a.shape[1:]) for a in arrays}) == 1:
        return np.concatenate(arrays)
    values = [value for piece in pieces for value in _plain(piece)]
    cells = [piece for piece in pieces if isinstance(piece, Cells)]
    if cells and sum(map(len, cells)) + values.count(None) == len(values):
        return Cells([value or "" for value in values], cells[0].separator)
    return values


def _plain(values: Any) -> Any:
    return values.tolist() if isinstance(values, np.ndarray) else values


def _taken(field: Field, rows: list[int]) -> list[Any]:
    return list(map(_plain(field.read()).__getitem__, rows))
