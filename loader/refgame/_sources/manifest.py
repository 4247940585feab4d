"""Scans a CSV file that lists a data set's images."""

import csv
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._errors import DataError, some
from .._table.build import ONLY_CLASS, Place, build_table, numbers_first
from .._table.table import VIEWS, composed
from .scan import Findings, Scan
from .walk import is_image

_SYNONYMS = {
    "path": ("path", "file", "filename", "file_name", "filepath", "image"),
    "class": ("class", "label", "category"),
    "instance": ("instance",),
    "view": ("view",),
    "split": ("split",),
}
_MAY_MATTER = re.compile("instance|view|split|subset|domain|modality|partition")
# What spreadsheets and data frames write where they have no value.
_NO_VALUE = frozenset({"", "nan", "n/a", "null", "#n/a", "#ref!", "#name?", "#value!", "#div/0!"})


class Header(NamedTuple):
    names: list[str]
    used: set[int]
    """The places of the columns that make the table."""
    separator: str


class Row(NamedTuple):
    line: int
    known: dict[str, str]
    fields: list[str]
    header: Header


def scan_manifest(path: str, class_column: str | None, findings: Findings) -> Scan:
    findings.watch(path)
    folder = os.path.dirname(path)
    places: dict[str, Place] = {}
    listings = Listings(findings)
    for line, row, *_ in read_rows(path, class_column, findings):
        try:
            file = listings.find(folder, row["path"])
            if file in places:
                raise ValueError(f"{row['path']!r} is listed twice")
            places[file] = _place(row)
        except ValueError as error:
            raise DataError(f"{path}, line {line}: {error}") from None
    if not places:
        raise DataError(f"{path} lists no images")
    return scan_listed("manifest", folder, places, numbers_first, findings)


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
        if column in row and row[column].lower() in _NO_VALUE:
            raise ValueError(f"the {column} is missing; got {row[column]!r}")
    view = row.get("view", "photo").lower()
    if view not in VIEWS:
        raise ValueError(f"the view must be photo or sketch; got {row['view']!r}")
    instance = None if row.get("instance", "").lower() in _NO_VALUE else _name(row["instance"])
    class_name, split = _name(row.get("class", ONLY_CLASS)), composed(row.get("split", "").lower())
    return Place(class_name, instance, VIEWS.index(view), split)


def _name(value: str) -> str:
    """A data frame writes the whole numbers of a column with gaps as `3.0`."""
    return value[:-2] if value.endswith(".0") and value[:-2].isdecimal() else value


def read_rows(path: str, class_column: str | None, findings: Findings) -> Iterator[Row]:
    lines = findings.tree.lines(path)
    start, separator, as_written = _find_header(path, lines)
    header = [name.lower() for name in as_written]
    synonyms = _SYNONYMS | ({"class": (class_column.lower(),)} if class_column else {})
    columns = {}
    for column, names in synonyms.items():
        # A column's own name wins, and otherwise there must be no choice.
        found = [at for at, name in enumerate(header) if name == names[0]]
        found = found or [at for at, name in enumerate(header) if name in names]
        if len(found) > 1:
            raise DataError(f"{path}, line {start}: several columns could be the {column}")
        if found:
            columns[column] = found[0]
    if "class" not in columns and (class_column or len(list(filter(None, header))) > len(columns)):
        raise DataError(
            f"{path}, line {start}: no column is called {' or '.join(synonyms['class'])}; "
            "name one with class_column"
        )

    unused = (name for at, name in enumerate(header) if at not in columns.values())
    if doubtful := [name for name in unused if _MAY_MATTER.search(name)]:
        findings.account.doubt(
            f"{path}: {some(doubtful)} are plain columns: only instance, view and split shape games"
        )

    described = Header(as_written, set(columns.values()), separator)
    text = (line + "\n" for line in lines[start:])
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for fields in ([field.strip() for field in row] for row in reader):
            if not "".join(fields).strip(",;") or [field.lower() for field in fields] == header:
                continue
            line = start + reader.line_num
            if len(fields) <= max(columns.values()) or any(fields[len(header) :]):
                raise DataError(
                    f"{path}, line {line}: {len(fields)} fields, but the header has {len(header)}"
                )
            if any("\n" in fields[at] for at in columns.values()):
                raise DataError(f"{path}, line {line}: a quote is left open on an earlier line")
            known = {column: fields[at] for column, at in columns.items()}
            yield Row(line, known, fields, described)
    except csv.Error as error:
        raise DataError(f"{path}, line {start + reader.line_num}: {error}") from None


def _find_header(path: str, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:50], start=1):
        separator = max(",;\t|", key=line.count)
        fields = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
        names = [field.strip().lower() for field in fields]
        if set(names) & set(_SYNONYMS["path"]):
            return number, separator, [field.strip() for field in fields]
        if any(map(is_image, names)):
            break
    raise DataError(f"{path} needs a header with the columns path and class, above its images")


class Listings:
    """Finds files by either Unicode form of their accents. A missing one fails when it is read."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._tree = findings, findings.tree
        self._names: dict[str, dict[str, str]] = {}

    def find(self, folder: str, written: str) -> str:
        path = self._tree.resolve(folder, written.replace("\\", "/"))
        if "\0" in path or (not is_image(path) and self._tree.kind(path) != "file"):
            raise ValueError(f"{written!r} is not an image file")
        return self._as_on_disk(path)

    def _as_on_disk(self, path: str) -> str:
        if path.isascii() or self._tree.kind(path):
            return path
        folder, name = os.path.split(path)
        folder = self._as_on_disk(folder)
        if folder not in self._names:
            self._findings.watch(folder)
            present = self._tree.entries(folder) if self._tree.kind(folder) == "folder" else []
            self._names[folder] = {composed(entry): entry for entry, _ in present}
        return os.path.join(folder, self._names[folder].get(composed(name), name))
