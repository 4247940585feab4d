"""A list of games' own columns, such as a recorded utterance, to and from the cells of CSV."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ..._errors import OptionError
from ..._games.checking import LOADERS_FIELDS
from ..._sources.storage.walk import is_image
from ..._table.column_types import column_of_cells
from ..._table.column_values import as_column
from ..._table.columns import Column, holds_texts, text_column
from .escapes import escaped, needs_escapes, unescaped

TAKEN = re.compile(
    "|".join([*LOADERS_FIELDS, "sender", "(also[ _])?correct", r"candidate[ _-]?\d+"]),
    re.IGNORECASE,
)
"""The names that the file or a batch's `info` has a use for."""
# What this reader or a spreadsheet could take for a number, a truth or a list of numbers.
_NOT_PLAINLY_TEXT = re.compile(r"\s*(\[.*|true|false|[\d.,/:\s]*\d(e[-+]?\d+)?)\s*", re.IGNORECASE)


def free_names(names: Sequence[str]) -> list[str]:
    """A file's `correct` may be a person's score, and must not pass for the loader's."""
    free: list[str] = []
    for name in names:
        while TAKEN.fullmatch(name) or name in free:
            name = f"game_{name}"
        free.append(name)
    return free


def column_of(
    name: str, cells: Sequence[str], place: Callable[[int], str], separator: str, has_escapes: bool
) -> Column:
    if has_escapes and any(cell.startswith("'") for cell in cells):
        return text_column(list(map(unescaped, cells)))
    if all(cell.startswith("[") for cell in cells):
        with suppress(ValueError, RecursionError, OptionError):
            lists = as_column(name, list(map(json.loads, cells)), range(len(cells)))
            if not holds_texts(lists):
                return lists
    column = column_of_cells(name, [cell.strip() for cell in cells], place, separator)
    if not holds_texts(column):
        return column
    return text_column(list(map(unescaped, cells)) if has_escapes else cells)


def need_escapes(columns: Mapping[str, Column]) -> bool:
    texts = (text for column in columns.values() if holds_texts(column) for text in column)
    return any(map(needs_escapes, columns)) or any(
        needs_escapes(text) or _NOT_PLAINLY_TEXT.fullmatch(text) or is_image(text.strip())
        for text in texts
    )


def cells_of(column: Column, with_escapes: bool) -> list[object]:
    values: list[object] = column.tolist()
    if holds_texts(column):
        return list(map(_escaped_text, column)) if with_escapes else values
    if column.ndim > 1:
        return [json.dumps(value) for value in values]
    return list(map(str, values)) if column.dtype == np.bool_ else values


def _escaped_text(text: str) -> str:
    cell = escaped(text)
    if is_image(text.strip()):  # It would read as a candidate in the wrong column.
        return cell.replace(".", "%2E")
    return f"'{cell}" if _NOT_PLAINLY_TEXT.fullmatch(text) else cell
