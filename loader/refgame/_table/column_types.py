"""Decides the type of a column in a file, so that no value is altered."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from .._errors import OptionError, warn
from .column_values import as_column
from .columns import Column, holds_texts, text_column

GAPS = frozenset({"", "nan", "n/a", "null", "#n/a", "#ref!", "#name?", "#value!", "#div/0!"})
"""What spreadsheets and data frames write where they have no value."""
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,60})?([eE][-+][0-9]{1,3})?")
_NOT_FINITE = ("nan", "inf", "-inf")
_LIKE_A_NUMBER = re.compile(r"[-+\u2212]?[0-9.,'\s]*[0-9]([eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_TRUTHS = {"true": True, "false": False, "": math.nan}
_SURE_DIGITS = 15


def column_of_cells(
    name: str, cells: Sequence[str], place: Callable[[int], str], separator: str = ","
) -> Column:
    """Numbers only if each cell is one, beyond doubt. `place` names a cell in a warning."""
    counts = Counter(cells)

    def each(parse: Callable[[str], Any], dtype: type) -> Column:
        values = {cell: parse(cell) for cell in counts}
        return np.fromiter(map(values.__getitem__, cells), dtype, len(cells))

    if any(counts) and all(cell.lower() in _TRUTHS for cell in counts):
        return each(lambda cell: _TRUTHS[cell.lower()], float if "" in counts else bool)
    if all(map(_WHOLE.fullmatch, counts)):
        with suppress(OverflowError):
            return each(int, np.int64)
    has_commas = separator == ";" and not any("." in cell for cell in counts)
    mark = "," if has_commas else "."
    doubtful = _doubtful_as_floats(counts, separator, mark)
    if not doubtful and any(map(_LIKE_A_NUMBER.fullmatch, counts)):
        return each(lambda cell: float(cell.replace(mark, ".") or "nan"), float)
    like_numbers = sum(count for cell, count in counts.items() if _LIKE_A_NUMBER.fullmatch(cell))
    # A column that is mostly numbers was probably meant as numbers, unless it holds ids like 007.
    is_ids = all(cell.isdecimal() for cell in doubtful)
    if not is_ids and 2 * like_numbers > sum(map(bool, cells)):
        warn(
            f"{place(cells.index(doubtful[0]))}: column {name!r} is read as texts, since "
            f"{doubtful[0]!r} is not plainly a number, such as 12 or -0.5"
        )
    return text_column(cells)


def _doubtful_as_floats(cells: Collection[str], separator: str, mark: str) -> list[str]:
    """The cells that a float would alter, or might misread. An empty cell is a gap."""
    inexact = [cell for cell in cells if cell and not _is_exact_as_float(cell.replace(mark, "."))]
    if inexact or separator != ";":
        return inexact
    # Spreadsheets that separate by semicolons may write a thousand as 1.000 or 1,000.
    marked = [cell for cell in cells if mark in cell]
    return marked if all(map(_MAY_BE_THOUSANDS.fullmatch, marked)) else []


def _is_exact_as_float(cell: str) -> bool:
    """Whether a float keeps every digit that is written."""
    if not _DECIMAL.fullmatch(cell):
        return cell.lower() in _NOT_FINITE
    if (len(cell) <= _SURE_DIGITS and "e" not in cell.lower()) or repr(float(cell)) == cell:
        return True
    written = Decimal(cell)
    digits = len(written.as_tuple().digits)
    return Decimal(f"{float(cell):.{digits - 1}e}") == written


def column_of_values(name: str, values: Sequence[Any]) -> Column:
    """From values as JSON has them. None is a gap, and what fits no column is kept as JSON."""
    present = [value for value in values if value is not None]
    if all(isinstance(value, str) for value in present):
        return text_column([value or "" for value in values])
    with suppress(OptionError, ValueError):
        column = as_column(name, present, range(len(present)))
        if len(present) == len(values):
            return column
        gap = () if holds_texts(column) else np.full(column.shape[1:], math.nan)
        return as_column(name, [gap if v is None else v for v in values], range(len(values)))
    return text_column(
        ["" if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in values]
    )
