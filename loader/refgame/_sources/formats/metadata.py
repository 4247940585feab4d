"""The `metadata.csv`, `.jsonl` or `.parquet` files that Hugging Face keeps beside images."""

import json
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._errors import DataError, some
from ..._table.build import ONLY_CLASS, UNLABELLED, Place, build_table, numbers_first
from ..._table.column_types import column_of_cells, column_of_values
from ..._table.columns import Column, ColumnReaders
from ..._table.table import PHOTO, SKETCH, composed
from ..conventions import (
    NO_CLASS_COLUMN,
    NO_VALUE,
    USUAL_CLASS_COLUMNS,
    chosen_views,
    holds_splits,
    is_metadata,
    plain_name,
    split_in,
)
from ..doubts import doubt_unused_labels
from ..files import ImageFiles
from ..scan import Findings, Scan
from ..storage.walk import extension, list_files
from . import parquet
from .delimited import find_header, read_rows
from .interface import Contents, Format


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
        """The chosen column or else a usual one, if it is there and holds single values."""
        for wanted in (chosen,) if chosen else USUAL_CLASS_COLUMNS:
            for column in (name for name in self.columns if name.lower() == wanted.lower()):
                if not any(isinstance(row.get(column), list | dict) for row in self.rows):
                    return column
        return None

    def images(self) -> Iterator[tuple[str, int, int]]:
        """Each image's path from the root, in composed form, with its row and view."""
        folder = posixpath.dirname(self.name)
        for number, row in enumerate(self.rows):
            for column, view in self.views.items():
                written = row.get(column)
                if written or view == PHOTO:  # A row may lack its sketch.
                    path = posixpath.join(folder, str(written).replace("\\", "/"))
                    yield composed(posixpath.normpath(path)), number, view


class DescribedImages(ImageFiles):
    """Image files, with the other columns of any metadata files beside them."""

    def columns(self) -> ColumnReaders:
        names = []
        for file in self._files():
            used: list[str | None] = [*file.views]
            if self.layout == "metadata":
                used += ["split", file.class_column(self.scan.findings.class_column)]
            names += [column for column in file.columns if column not in used]
        return {name: partial(self._column, name) for name in names}

    def _files(self) -> list[Metadata]:
        files = []
        for name in self.scan.metadata:
            with self.as_scanned(os.path.join(self.scan.root, name)):
                files.append(_read(self.scan.root, name, self.scan.findings.anew()))
        return files

    def _column(self, name: str) -> Column:
        files = self._files()
        found = {path: file.rows[row].get(name) for file in files for path, row, _ in file.images()}
        values = [found.get(composed(key)) for key in self.table.keys]
        if all(file.separator for file in files):
            cells = [value or "" for value in values]
            return column_of_cells(name, cells, self.describe, files[0].separator)
        return column_of_values(name, values)


def _claims(contents: Contents) -> bool:
    """Only a file by its own path. In a folder, the format of folders weighs it against paths."""
    return contents.is_file and is_metadata(contents.path)


def _scan(contents: Contents, findings: Findings) -> Scan:
    root = contents.root
    if _claims(contents):
        contents = Contents(root, "metadata", root, list_files(root, findings))
    if not contents.images:
        raise DataError(contents.lack_of_images())
    files = read_all(root, filter(is_metadata, contents.others), findings)
    if not files:
        raise DataError(f"{root} holds no metadata.csv, metadata.jsonl or metadata.parquet")
    scan = scan_listed_images(root, contents.images, files, findings)
    contents.account_for_others(findings)
    return scan


def read_all(root: str, names: Iterable[str], findings: Findings) -> list[Metadata]:
    files = []
    for name in names:
        findings.watch(os.path.join(root, name))
        files.append(_read(root, name, findings))
    return files


def _read(root: str, name: str, findings: Findings) -> Metadata:
    path = os.path.join(root, name)
    chosen = chosen_views(findings.image_column) if findings.image_column else {}

    def names_images(column: str) -> bool:
        if chosen:
            return column in chosen
        return column.lower() == "file_name" or column.lower().endswith("_file_name")

    separator = ""
    if extension(name) == "parquet":
        rows = parquet.rows_of(findings.tree, path)
    elif extension(name) == "jsonl":
        rows = list(_json_rows(path, findings.tree.lines(path)))
    else:
        lines = findings.tree.lines(path)
        header = find_header(lines, names_images)
        if not header:
            raise DataError(f"{path} has no column {findings.image_column or 'file_name'}")
        needed = [at for at, column in enumerate(header.names) if names_images(column)]
        written = read_rows(path, lines, header, needed)
        rows = [dict(zip(header.names, row.cells, strict=False)) for row in written]
        separator = header.separator

    columns = list({column: None for row in rows for column in row if column})
    views = chosen or _views_by_name(list(filter(names_images, columns)))
    if list(views.values()).count(PHOTO) != 1 or not views.keys() <= set(columns):
        raise DataError(
            f"{path} needs one column file_name, but has {some(columns, 20) or 'no rows'}: "
            "name one with image_column"
        )
    return Metadata(name, rows, columns, views, separator)


def _views_by_name(columns: list[str]) -> dict[str, int]:
    """Among several columns of images, some may be sketches, and `file_name` is the photo."""
    if len(columns) == 1:
        return {columns[0]: PHOTO}
    views = {}
    for column in columns:
        if "sketch" in column.lower():
            views[column] = SKETCH
        elif column == "file_name" or "file_name" not in columns:
            views[column] = PHOTO
    return views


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


def scan_listed_images(
    root: str, keys: Sequence[str], files: list[Metadata], findings: Findings
) -> Scan:
    """The images among `keys` that the files list, with the classes that they give."""
    account = findings.account
    places = _places(root, keys, files, _class_columns(root, files, findings))

    def placed() -> Iterator[tuple[str, Place]]:
        advice = "To take classes from the folders instead, pass layout='folders' or 'flat'"
        for key in keys:
            place = places.pop(composed(key), None)
            if place:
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
        # A whole split may lack labels, as test sets do.
        gaps = lacks & np.isin(table.splits, table.splits[~lacks])
        if gaps.any():
            account.doubt(
                f"the metadata in {root} gives no label for {some(table.select(gaps).keys)}, so "
                f"their class is {UNLABELLED!r}: add labels, or leave it out with `classes`"
            )
    return Scan("metadata", root, table, findings, metadata=tuple(file.name for file in files))


def _class_columns(root: str, files: list[Metadata], findings: Findings) -> list[str | None]:
    """Each file's column of classes."""
    wanted = findings.class_column
    columns = [file.class_column(wanted) for file in files]
    if any(columns) or wanted == NO_CLASS_COLUMN:
        return columns
    found = list({column: None for file in files for column in file.columns})
    if wanted:
        raise DataError(
            f"the metadata in {root} has no column {wanted!r} with one class in each "
            f"row: name one of {some(found, 20)} with class_column"
        )
    doubt_unused_labels(found, f"the metadata in {root}", findings.account)
    return columns


def _places(
    root: str, keys: Sequence[str], files: list[Metadata], class_columns: list[str | None]
) -> dict[str, Place]:
    """The place of each listed image, by its path in composed form."""
    has_splits = holds_splits(keys)
    folder_splits = {folder: split_in(folder) for folder in set(map(posixpath.dirname, keys))}
    if not all(folder_splits.values()):
        folder_splits = {}  # A split's name among other names may be a class.
    no_label = UNLABELLED if any(class_columns) else ONLY_CLASS
    places: dict[str, Place] = {}
    for file, class_column in zip(files, class_columns, strict=True):
        file_split = split_in(posixpath.dirname(file.name))
        for path, number, view in file.images():
            row = file.rows[number]
            split = path.partition("/")[0] if has_splits and "/" in path else file_split
            split = row.get("split") or split or folder_splits.get(path.rpartition("/")[0], "")
            value = row.get(class_column) if class_column else None
            label = "" if value is None else plain_name(str(value).strip())
            if label.lower() in NO_VALUE or label == "-1":
                label = no_label
            instance = f"{file.name} {number}" if len(file.views) > 1 else None
            place = Place(label, instance, view, str(split))
            if places.setdefault(path, place) != place:
                raise DataError(f"{os.path.join(root, file.name)} lists {path!r} twice")
    return places


FORMAT = Format(("metadata",), _claims, _scan, DescribedImages)
