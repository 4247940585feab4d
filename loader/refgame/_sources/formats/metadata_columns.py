"""The other columns of Hugging Face's metadata files."""

import os
from functools import partial

from ..._runtime.faults import passing_faults
from ..._table.column_types import column_of_cells, column_of_values
from ..._table.columns import Column, ColumnReaders
from ..._table.table import composed
from ..files import FileSource
from .metadata import Metadata, read_metadata


def columns_of(source: FileSource) -> ColumnReaders:
    names: dict[str, None] = {}
    for file in _files(source):
        used: list[str | None] = [*file.views]
        if source.layout == "metadata":
            used += ["split", file.class_column(source.class_column)]
        names |= {column: None for column in file.columns if column not in used}
    return {name: partial(_read, source, name) for name in names}


def _files(source: FileSource) -> list[Metadata]:
    scan, files = source.scan, []
    for name in scan.metadata:
        path = os.path.join(scan.root, name)
        with source.as_scanned(path), passing_faults(f"read {path}"):
            files.append(read_metadata(scan.root, name, scan.findings.anew()))
    return files


def _read(source: FileSource, name: str) -> Column:
    files = _files(source)
    found = {path: file.rows[row].get(name) for file in files for path, row, _ in file.images()}
    values = [found.get(composed(key)) for key in source.table.keys]
    if all(file.separator for file in files):
        cells = [value or "" for value in values]
        return column_of_cells(name, cells, source.describe, files[0].separator)
    return column_of_values(name, values)
