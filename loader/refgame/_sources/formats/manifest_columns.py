"""The other columns of a CSV manifest."""

import csv
import re
from functools import partial

from ..._errors import DataError, warn
from ..._runtime.faults import passing_faults
from ..._table.column_types import column_of_cells
from ..._table.columns import Column, ColumnReaders
from ..files import FileSource
from .manifest import located_rows
from .manifest_rows import read_rows


def columns_of(source: FileSource) -> ColumnReaders:
    with source.as_scanned(source.opened), passing_faults(f"read {source.opened}"):
        findings = source.scan.findings.anew()
        header = next(read_rows(source.opened, source.class_column, findings)).header
    places = [at for at, name in enumerate(header.names) if name and at not in header.used]
    if places and header.separator != " ":
        _warn_of_stray_quotes(source.opened, source.tree.lines(source.opened), header.separator)
    names = [header.names[at] for at in places]
    return {
        name: partial(_read, source, name, [at for at in places if header.names[at] == name])
        for name in names
    }


def _read(source: FileSource, name: str, places: list[int]) -> Column:
    path = source.opened
    if len(places) > 1:
        raise DataError(f"{path} has several columns called {name!r}")
    with source.as_scanned(path), passing_faults(f"read {path}"):
        by_file = dict(located_rows(path, source.class_column, source.scan.findings.anew()))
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
