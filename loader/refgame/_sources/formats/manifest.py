"""Scans a text file that lists a data set's images."""

import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from ..._errors import DataError, some
from ..._table.build import ONLY_CLASS, Place, build_table, numbers_first
from ..._table.table import VIEWS, composed
from ..conventions import NO_CLASS_COLUMN
from ..doubts import folder_doubts
from ..scan import Findings, Scan
from .listings import Listings
from .manifest_rows import Row, read_rows

MANIFEST_EXTENSIONS = ("csv", "tsv", "txt", "lst", "list")
# What spreadsheets and data frames write where they have no value.
NO_VALUE = frozenset({"", "nan", "n/a", "null", "#n/a", "#ref!", "#name?", "#value!", "#div/0!"})
_ROWS_TO_LOOK_FOR = 50


def scan_manifest(path: str, class_column: str | None, findings: Findings) -> Scan:
    findings.watch(path)
    places: dict[str, Place] = {}
    blanks: list[int] = []
    for file, (line, row, _, header) in located_rows(path, class_column, findings):
        if header.names == ["#1"] and class_column != NO_CLASS_COLUMN:
            row["class"] = posixpath.dirname(row["path"].replace("\\", "/")) or ONLY_CLASS
        try:
            if file in places:
                raise ValueError(f"{row['path']!r} is listed twice")
            places[file] = _place(row)
        except ValueError as error:
            raise DataError(f"{path}, line {line}: {error}") from None
        if "instance" in row and places[file].instance is None and not blanks:
            blanks.append(line)
    if not places:
        raise DataError(f"{path} lists no images")
    scan = scan_listed("manifest", os.path.dirname(path), places, numbers_first, findings)
    if header.names == ["#1"] and any(folder_doubts(scan.root, scan.table, "folders")):
        findings.account.doubt(
            f"{path} has no labels, so the folders {some(scan.table.classes)} count as classes: "
            "add labels, or pass class_column=False"
        )
    if "instance" not in row:
        return replace(scan, is_unpaired=len(set(scan.table.views.tolist())) > 1)
    advice = "give each sketch its photo's instance, class and split"
    if blanks:
        advice = f"the instance is blank in {path}, line {blanks[0]}, so {advice}"
    return replace(scan, pairing_advice=advice)


def located_rows(
    path: str, class_column: str | None, findings: Findings
) -> Iterator[tuple[str, Row]]:
    """Each row with its image's whole path."""
    listings, rows = Listings(findings), read_rows(path, class_column, findings)
    if not (first := list(islice(rows, _ROWS_TO_LOOK_FOR))):
        return
    row = first[0]
    try:
        folder = listings.start_of(path, [row.known["path"] for row in first])
        for row in chain(first, rows):
            yield listings.find(folder, row.known["path"]), row
    except ValueError as error:
        advice = ""
        if row is first[0] and len(row.fields) > 1:
            advice = f". If another of {some(row.fields)} is the image, name it with image_column"
        raise DataError(f"{path}, line {row.line}: {error}{advice}") from None


def scan_listed(
    layout: str,
    folder: str,
    places: dict[str, Place],
    class_order: Callable[[str], Any],
    findings: Findings,
) -> Scan:
    """From files by their absolute paths. The root is the folder, or rises to hold them all."""
    if impossible := [file for file in places if "\0" in file]:
        raise DataError(f"a file's name cannot hold a zero byte, as in {some(impossible)}")
    root = findings.tree.common_folder([folder, *places])
    start = len(os.path.join(root, ""))
    keyed = ((file[start:].replace(os.sep, "/"), place) for file, place in places.items())
    ordered = sorted(keyed, key=lambda pair: composed(pair[0]).replace("/", "\0"))
    return Scan(layout, root, build_table(ordered, class_order), findings)


def _place(row: dict[str, str]) -> Place:
    for column in ("class", "split"):
        if column in row and row[column].lower() in NO_VALUE:
            raise ValueError(f"the {column} is missing; got {row[column]!r}")
    view = row.get("view", "photo").lower()
    if view not in VIEWS:
        raise ValueError(f"the view must be photo or sketch; got {row['view']!r}")
    instance = None if row.get("instance", "").lower() in NO_VALUE else plain_name(row["instance"])
    class_name, split = (
        plain_name(row.get("class", ONLY_CLASS)),
        composed(row.get("split", "").lower()),
    )
    return Place(class_name, instance, VIEWS.index(view), split)


def plain_name(value: str) -> str:
    """A data frame writes the whole numbers of a column with gaps as `3.0`."""
    return value[:-2] if value.endswith(".0") and value[:-2].isdecimal() else value
