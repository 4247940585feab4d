"""How names and the user's own columns are spelled in the cells of a file of games.

From version 2 on, cells have *escapes* for all that a text file or a spreadsheet would not keep:

- An apostrophe goes before a start that a spreadsheet would run (`=`, `+`, `-`, `@` or a tab), and
  before an apostrophe there. So it does before a column's text that looks like a number, a date in
  digits, a truth or a list.
- A line break, a zero byte, a byte that is not UTF-8 and `%` are written as in a URL. So is `=`,
  `+`, `-` or `@` after a semicolon or a tab, and each dot of a column's text that looks like an
  image's name.
- U+FEFF and lone surrogates are written like `%uFEFF`.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..._errors import OptionError
from ..._games.checking import LOADERS_FIELDS
from ..._sources.storage.walk import is_image
from ..._table.column_types import column_of_cells
from ..._table.column_values import as_column
from ..._table.columns import Column, holds_several_texts, holds_texts, text_column
from .written import CHECK_COLUMN, Written

POOL_COLUMNS = ("pool", "position", "candidate")
SENDER_COLUMN = re.compile(r"sender[ _-]?(\d+)", re.IGNORECASE)
# The names that the file or a batch's `info` has its own use for.
_TAKEN = re.compile(
    "|".join(
        [*LOADERS_FIELDS, CHECK_COLUMN, "sender", "(also[ _])?correct", r"candidate[ _-]?\d+"]
    ),
    re.IGNORECASE,
)

# A spreadsheet runs a cell that starts like this, even in quotes.
_FORMULA = re.compile(r"\t|\s*[=+@-]")
# The escapes' own sign, line breaks, what readers drop, and bytes that are not UTF-8. Also the
# start of a formula after `;` or a tab, where a spreadsheet in another locale begins a cell.
_TO_ESCAPE = re.compile(r"[%\0\r\n\ufeff\ud800-\udfff]|(?<=[;\t])[=+@-]")
_ESCAPE = re.compile(r"%([0-9A-F]{2})|%u([0-9A-F]{4})")
_UNSIGNED = re.compile(r"0|[1-9][0-9]{0,19}")
# What this reader or a spreadsheet could take for a number, a date, a truth value or a list.
_NOT_PLAINLY_TEXT = re.compile(
    r"\s*(\[.*|true|false|nan|-?inf|[\d.,/:\s]*\d(e[-+]?\d+)?)\s*", re.IGNORECASE
)


def escaped(name: str) -> str:
    def in_hex(found: re.Match[str]) -> str:
        code = ord(found[0])
        # Python keeps a byte that is not UTF-8 as U+DC00 plus that byte.
        is_byte = code < 0x80 or 0xDC80 <= code <= 0xDCFF
        return f"%{code & 0xFF:02X}" if is_byte else f"%u{code:04X}"

    mark = "'" if name.startswith("'") or _FORMULA.match(name) else ""
    return mark + _TO_ESCAPE.sub(in_hex, name)


def unescaped(cell: str) -> str:
    def from_hex(found: re.Match[str]) -> str:
        if found[1]:
            return bytes.fromhex(found[1]).decode(errors="surrogateescape")
        return chr(int(found[2], 16))

    return _ESCAPE.sub(from_hex, cell.removeprefix("'"))


def checked_columns(given: Mapping[str, Any], games: Sequence[Written]) -> dict[str, Column]:
    """The user's columns. Any that a file could not hold are refused."""
    columns = {}
    for name, values in given.items():
        column = as_column(name, values, range(len(games)), "game")
        is_taken = _TAKEN.fullmatch(name) or (games[0].seat and name.lower() in POOL_COLUMNS)
        if isinstance(games[0].sender, list) and SENDER_COLUMN.fullmatch(name):
            is_taken = True
        if is_taken or name != name.strip() or not name:
            raise OptionError(f"a column of games cannot be called {name!r}")
        if column.dtype.kind == "c":
            raise OptionError(f"column {name!r} needs texts or real numbers for each game")
        columns[name] = column
    return columns


def free_names(names: Sequence[str]) -> list[str]:
    """Puts `game_` before a name that is taken. A file's `correct` may be a person's score."""
    free: list[str] = []
    for name in names:
        while _TAKEN.fullmatch(name) or name in free:
            name = f"game_{name}"
        free.append(name)
    return free


def column_of(
    name: str, cells: Sequence[str], place: Callable[[int], str], separator: str, has_escapes: bool
) -> Column:
    """Reads a column's cells. `place` names a cell in a warning."""
    if has_escapes and any(cell.startswith("'") for cell in cells):
        return text_column(list(map(unescaped, cells)))
    if all(cell.startswith("[") for cell in cells):
        with suppress(ValueError, RecursionError, OptionError):
            lists = as_column(name, list(map(json.loads, cells)), range(len(cells)))
            if not holds_texts(lists):
                return lists
    # Elsewhere these could be words or ids. Here, such texts have a mark.
    if has_escapes and set(cells) <= {"nan", "inf", "-inf"}:
        return np.array(list(map(float, cells)))
    if has_escapes and all(map(_UNSIGNED.fullmatch, cells)):
        numbers = list(map(int, cells))
        if 2**63 <= max(numbers) < 2**64:
            return np.array(numbers, np.uint64)
    column = column_of_cells(name, [cell.strip() for cell in cells], place, separator)
    if not holds_texts(column):
        return column
    return text_column(list(map(unescaped, cells)) if has_escapes else cells)


def lists_of_texts(cells: Sequence[str]) -> Column | None:
    """The column, if each of these cells with escapes holds such a list."""
    if not all(cell.startswith("[") for cell in cells):
        return None
    try:
        lists = [json.loads(unescaped(cell)) for cell in cells]
    except (ValueError, RecursionError):
        return None
    if not all(isinstance(text, str) for texts in lists for text in texts):
        return None
    return text_column(list(map(tuple, lists)))


def cells_of(column: Column) -> list[object]:
    if holds_several_texts(column):
        return [escaped(json.dumps(texts, ensure_ascii=False)) for texts in column]
    if holds_texts(column):
        return [_escaped_text(text) for text in column]
    values: list[object] = column.tolist()
    if column.ndim > 1:
        return [json.dumps(value) for value in values]
    return list(map(str, values)) if column.dtype == np.bool_ else values


def _escaped_text(text: str) -> str:
    cell = escaped(text)
    if is_image(text.strip()):  # The reader would take it for a candidate in the wrong column.
        return cell.replace(".", "%2E")
    return f"'{cell}" if _NOT_PLAINLY_TEXT.fullmatch(text) else cell
