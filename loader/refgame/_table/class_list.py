"""Reads the `classes` option: names, or a text file with one on each line."""

import os
from collections.abc import Iterable

from .._errors import DataError, OptionError
from .._runtime.faults import passing_faults
from .._text import PathLike, read_lines
from .narrow import no_such_class
from .table import Table, composed


def class_names(classes: Iterable[str] | PathLike, table: Table) -> list[str]:
    if isinstance(classes, str | os.PathLike):
        with passing_faults(f"read {os.fspath(classes)}"):
            return _read(classes, table)
    names = list(classes) if isinstance(classes, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f"classes must be a list of names or a text file; got {classes!r}")
    return names


def _read(path: PathLike, table: Table) -> list[str]:
    known = set(table.classes)
    names = []
    for number, line in enumerate(read_lines(path), start=1):
        # The name as it stands wins, since a folder's name may hold any character.
        tidy = line.strip().strip(",;\t").strip().strip('"').strip()
        spellings = (line, line.strip(), tidy, tidy.replace("\\", "/").rstrip("/"))
        if name := next((s for s in map(composed, spellings) if s and s in known), None):
            names.append(name)
        elif tidy and not tidy.startswith("#"):
            raise DataError(f"{os.fspath(path)}, line {number}: {no_such_class(table, [tidy])}")
    if not names:
        raise DataError(f"{os.fspath(path)} names no class")
    return names
