"""Reads the `metadata.csv`, `.jsonl` or `.parquet` files that Hugging Face keeps beside images."""

import json
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._errors import DataError, some
from ..._table.build import ONLY_CLASS, UNLABELLED, Place, build_table, numbers_first
from ..._table.table import PHOTO, SKETCH, composed
from ..conventions import NO_CLASS_COLUMN, chosen_views, doubt_unused_labels, split_in
from ..scan import Findings, Scan
from ..storage.walk import extension
from .folder import holds_splits
from .manifest import NO_VALUE, plain_name
from .manifest_rows import find_header, read_cells

_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_CLASS_COLUMNS = ("label", "class", "category", "labels")


class Metadata(NamedTuple):
    """One file's rows."""

    name: str
    """Its path from the data set's root."""
    rows: list[dict[str, Any]]
    columns: list[str]
    views: dict[str, int]
    """The columns that name images."""
    separator: str = ""
    """Of a CSV file, whose values are all texts."""

    def class_column(self, chosen: str | None) -> str | None:
        for wanted in (chosen,) if chosen else _CLASS_COLUMNS:
            for column in (name for name in self.columns if name.lower() == wanted.lower()):
                if not any(isinstance(row.get(column), list | dict) for row in self.rows):
                    return column
        return None

    def images(self) -> Iterator[tuple[str, int, int]]:
        """Each image's path from the root, in composed form, with its row and view."""
        folder = posixpath.dirname(self.name)
        for number, row in enumerate(self.rows):
            for column, view in self.views.items():
                if (written := row.get(column)) or view == PHOTO:
                    path = posixpath.join(folder, str(written).replace("\\", "/"))
                    yield composed(posixpath.normpath(path)), number, view


def is_metadata(name: str) -> bool:
    return name.endswith(_NAMES) and posixpath.basename(name) in _NAMES


def read_metadata(root: str, name: str, findings: Findings) -> Metadata:
    """Raises `DataError`."""
    path, separator = os.path.join(root, name), ""
    chosen = chosen_views(findings.image_column) if findings.image_column else {}

    def names_images(column: str) -> bool:
        name = column.lower()
        return column in chosen if chosen else name == "file_name" or name.endswith("_file_name")

    if extension(name) == "parquet":
        from .parquet import rows_of

        rows = rows_of(findings.tree, path)
    elif extension(name) == "jsonl":
        rows = list(_json_rows(path, findings.tree.lines(path)))
    elif header := find_header(lines := findings.tree.lines(path), names_images):
        needed = [at for at, column in enumerate(header.names) if names_images(column)]
        cells = read_cells(path, lines, header, needed)
        rows = [dict(zip(header.names, fields, strict=False)) for _, fields in cells]
        separator = header.separator
    else:
        raise DataError(f"{path} has no column {findings.image_column or 'file_name'}")
    columns = list({column: None for row in rows for column in row if column})
    named = list(filter(names_images, columns))
    views = chosen or {c: SKETCH if "sketch" in c.lower() and named[1:] else PHOTO for c in named}
    if list(views.values()).count(PHOTO) > 1 and "file_name" in views:
        views = {c: view for c, view in views.items() if view == SKETCH or c == "file_name"}
    if list(views.values()).count(PHOTO) != 1 or not views.keys() <= set(columns):
        raise DataError(
            f"{path} needs one column file_name, but has {some(columns, 20) or 'no rows'}: "
            "name one with image_column"
        )
    return Metadata(name, rows, columns, views, separator)


def _json_rows(path: str, lines: list[str]) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise DataError(f"{path}, line {number}: it is not JSON: {error}") from None
            if not isinstance(row, dict):
                raise DataError(f"{path}, line {number}: it is not a JSON object")
            yield row


def read_all(root: str, names: Iterable[str], findings: Findings) -> list[Metadata]:
    files = []
    for name in names:
        findings.watch(os.path.join(root, name))
        files.append(read_metadata(root, name, findings))
    return files


def scan_metadata(
    root: str,
    keys: Sequence[str],
    files: list[Metadata],
    class_column: str | None,
    findings: Findings,
) -> Scan:
    """The images that the files list, with the classes that they give."""
    account, places = findings.account, dict[str, Place]()
    columns = [file.class_column(class_column) for file in files]
    if not any(columns):
        found = list({column: None for file in files for column in file.columns})
        if class_column and class_column != NO_CLASS_COLUMN:
            raise DataError(
                f"the metadata in {root} has no column {class_column!r} with one class in each "
                f"row: name one of {some(found, 20)} with class_column"
            )
        if not class_column:
            doubt_unused_labels(found, f"the metadata in {root}", account)
    has_splits = holds_splits(keys)
    named = {folder: split_in(folder) for folder in set(map(posixpath.dirname, keys))}
    named = named if all(named.values()) else {}  # One such name among others may be a class.
    for file, column in zip(files, columns, strict=True):
        own_split = split_in(posixpath.dirname(file.name))
        for path, number, view in file.images():
            row = file.rows[number]
            top = path.partition("/")[0] if has_splits and "/" in path else own_split
            top = top or named.get(path.rpartition("/")[0], "")
            value = row.get(column) if column else None
            label = "" if value is None else plain_name(str(value).strip())
            if label.lower() in NO_VALUE or label == "-1":
                label = UNLABELLED if any(columns) else ONLY_CLASS
            instance = f"{file.name} {number}" if len(file.views) > 1 else None
            place = Place(label, instance, view, str(row.get("split") or top))
            if places.setdefault(path, place) != place:
                raise DataError(f"{os.path.join(root, file.name)} lists {path!r} twice")

    def placed() -> Iterator[tuple[str, Place]]:
        advice = "To take classes from the folders instead, pass layout='folders' or 'flat'"
        for key in keys:
            if place := places.pop(composed(key), None):
                yield key, place
            else:
                account.leave_out([key], "no metadata file lists them", advice, "image")

    table = build_table(placed(), numbers_first)
    if not len(table):
        raise DataError(
            f"the metadata in {root} lists {some(places, 3)}, but the images are {some(keys, 3)}"
        )
    account.leave_out(places, "the metadata lists them, but they are not there", unit="image")
    if UNLABELLED in table.classes:
        lacks = table.labels == table.classes.index(UNLABELLED)
        # A whole split may lack them, as test sets do.
        if (gaps := lacks & np.isin(table.splits, table.splits[~lacks])).any():
            account.doubt(
                f"the metadata in {root} gives no label for {some(table.select(gaps).keys)}, so "
                f"their class is {UNLABELLED!r}: add labels, or leave it out with `classes`"
            )
    return Scan("metadata", root, table, findings)
