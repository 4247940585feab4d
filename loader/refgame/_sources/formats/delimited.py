"""Finds the header and reads the rows of a CSV file, for manifests and metadata alike."""

import csv
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..._errors import DataError
from ..._text import fields_of_line, separator_of
from ..storage.walk import is_image

LINES_TO_SEARCH = 50
"""How far down a file its header, or its first row, may stand."""


class Header(NamedTuple):
    names: list[str]
    """A file without a header has the columns `#1`, `#2` and so on."""
    separator: str
    line: int
    """The rows start after this line."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def header_in(line: str, number: int) -> Header:
    separator = separator_of(line)
    return Header(fields_of_line(line, separator), separator, number)


def find_header(lines: list[str], is_path_column: Callable[[str], object]) -> Header | None:
    """The first line with a column for paths, above any image."""
    for number, line in enumerate(lines[:LINES_TO_SEARCH], start=1):
        header = header_in(line, number)
        if any(map(is_image, header.names)):
            return None
        if any(map(is_path_column, header.names)):
            return header
    return None


def read_rows(path: str, lines: list[str], header: Header, needed: list[int]) -> Iterator[Row]:
    """Each must have the cells at `needed`. Empty rows and repeats of the header are skipped."""
    names = [name.lower() for name in header.names]
    fewest_cells = max(needed) + 1
    text = (line + "\n" for line in lines[header.line :])
    reader = csv.reader(text, delimiter=header.separator, skipinitialspace=True)
    try:
        for written in reader:
            cells = [cell.strip() for cell in written]
            if not "".join(cells).strip(",;") or [cell.lower() for cell in cells] == names:
                continue
            line = header.line + reader.line_num
            if len(cells) < fewest_cells or any(cells[len(names) :]):
                model = "first row" if names[0] == "#1" else "header"
                raise DataError(
                    f"{path}, line {line}: {len(cells)} fields, but the {model} has {len(names)}"
                )
            if any("\n" in cells[at] for at in needed):
                raise DataError(f"{path}, line {line}: a quote is left open on an earlier line")
            yield Row(line, cells)
    except csv.Error as error:
        raise DataError(f"{path}, line {header.line + reader.line_num}: {error}") from None
