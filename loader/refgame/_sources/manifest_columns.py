"""The other columns of a CSV manifest."""

import csv
import os
import re
from functools import partial

from .._errors import DataError, warn
from .._system.faults import passing_faults
from .._table.columns import Column, ColumnReaders
from .column_types import column_of_cells
from .files import FileSource
from .manifest import Listings, Row, read_rows
from .scan import Findings


def columns_of(source: FileSource) -> ColumnReaders:
    header = _rows(source, only_first=True)[0].header
    places = [at for at, name in enumerate(header.names) if name and at not in header.used]
    if places:
        _warn_of_stray_quotes(source.opened, source.tree.lines(source.opened), header.separator)
    names = [header.names[at] for at in places]
    return {
        name: partial(_read, source, name, [at for at in places if header.names[at] == name])
        for name in names
    }


def _rows(source: FileSource, only_first: bool = False) -> list[Row]:
    with source.as_scanned(source.opened), passing_faults(f"read {source.opened}"):
        rows = read_rows(source.opened, source.class_column, Findings(source.tree))
        return [next(rows)] if only_first else list(rows)


def _read(source: FileSource, name: str, places: list[int]) -> Column:
    path, listings = source.opened, Listings(Findings(source.tree))
    if len(places) > 1:
        raise DataError(f"{path} has several columns called {name!r}")
    by_file = {listings.find(os.path.dirname(path), r.known["path"]): r for r in _rows(source)}
    rows = source.by_record(by_file, path)
    cells = [row.fields[places[0]] if places[0] < len(row.fields) else "" for row in rows]
    separator = rows[0].header.separator
    return column_of_cells(name, cells, lambda at: f"{path}, line {rows[at].line}", separator)


def _warn_of_stray_quotes(path: str, lines: list[str], separator: str) -> None:
    """In `"Stop" sign`, CSV drops the quotes. An open one takes in the lines below it."""
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    text = (padding.sub('"', line) + "\n" for line in lines)
    reader, sound = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True), 0
    try:
        for _ in reader:
            sound = reader.line_num
    except csv.Error:
        warn(
            f"{path}, line {sound + 1}: a cell starts with a quote but does not end with one, so "
            "it is not read as written. Put it in quotes, and double those inside it"
        )
