"""Reads the rows of a manifest: a CSV file with a header, or lines of `path label` without."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from ..._errors import DataError, some
from ..._text import separator_of
from ..conventions import NO_CLASS_COLUMN
from ..scan import Findings
from ..storage.walk import IMAGE_EXTENSIONS, is_image

_SYNONYMS = {
    "path": ("path", "file", "filename", "file_name", "filepath", "image"),
    "class": ("class", "label", "category"),
    "instance": ("instance",),
    "view": ("view",),
    "split": ("split",),
}
_LIKE_A_PATH = re.compile(r"(image|img|photo|file)[_ ]?(file)?[_ ]?(path|name|id)?s?|path|id", re.I)
_MAY_MATTER = re.compile("instance|view|split|subset|domain|modality|partition")
_SEPARATORS = ",;\t|"
_PATH_END = re.compile(rf"\.({'|'.join(sorted(IMAGE_EXTENSIONS))})(?=[\s\",;|]|$)", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_LINES_TO_SEARCH, _LONGEST_HEADER = 50, 10_000


class Header(NamedTuple):
    names: list[str]
    separator: str
    line: int
    """The rows start after this line."""
    used: frozenset[int] = frozenset()
    """The places of the columns that make the table."""


class Row(NamedTuple):
    line: int
    known: dict[str, str]
    fields: list[str]
    header: Header


def read_rows(path: str, class_column: str | None, findings: Findings) -> Iterator[Row]:
    lines, wanted = findings.tree.lines(path), findings.image_column
    names = (wanted.lower(),) if wanted else _SYNONYMS["path"]
    header = find_header(lines, lambda name: name.lower() in names)
    if not header:
        header, names = _other_header(lines)
        if header and wanted:
            raise DataError(f"{path} has no column {wanted!r}, only {some(header.names, 20)}")
    if header:
        columns = _named_columns(path, header, names, class_column, findings)
        rows = read_cells(path, lines, header, list(columns.values()))
    else:
        header, columns, rows = _without_header(path, lines, class_column, findings)
    header = header._replace(used=frozenset(columns.values()))
    for line, fields in rows:
        yield Row(line, {column: fields[at] for column, at in columns.items()}, fields, header)


def find_header(lines: list[str], is_path: Callable[[str], object]) -> Header | None:
    """The first line with a column for paths, above any image."""
    for number, line in enumerate(lines[:_LINES_TO_SEARCH], start=1):
        names = _fields(line, separator := separator_of(line))
        if any(map(is_image, names)):
            break
        if any(map(is_path, names)):
            return Header(names, separator, number)
    return None


def read_cells(
    path: str, lines: list[str], header: Header, needed: list[int]
) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line's number. The cells at `needed` must be there."""
    names, least = [name.lower() for name in header.names], max(needed) + 1
    text = (line + "\n" for line in lines[header.line :])
    reader = csv.reader(text, delimiter=header.separator, skipinitialspace=True)
    try:
        for fields in ([field.strip() for field in row] for row in reader):
            if not "".join(fields).strip(",;") or [field.lower() for field in fields] == names:
                continue
            line = header.line + reader.line_num
            if len(fields) < least or any(fields[len(names) :]):
                model = "first row" if names[0] == "#1" else "header"
                raise DataError(
                    f"{path}, line {line}: {len(fields)} fields, but the {model} has {len(names)}"
                )
            if any("\n" in fields[at] for at in needed):
                raise DataError(f"{path}, line {line}: a quote is left open on an earlier line")
            yield line, fields
    except csv.Error as error:
        raise DataError(f"{path}, line {header.line + reader.line_num}: {error}") from None


def _fields(line: str, separator: str) -> list[str]:
    reader = csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
    return [field.strip() for field in next(reader)]


def _other_header(lines: list[str]) -> tuple[Header | None, tuple[str, ...]]:
    """A header that calls the paths something else, with the names of the likely columns."""
    top = [(n, line) for n, line in enumerate(lines[:_LINES_TO_SEARCH], 1) if line.strip(",; \t")]
    for (number, above), (_, line) in pairwise(top):
        if _PATH_END.search(above):
            return None, ()
        names = _fields(above, separator := separator_of(above))
        fields = _fields(line, separator)
        if len(names) == len(fields) > 1 and sum(map(bool, names)) > 1 and above[0] != "#":
            found = [name.lower() for name, f in zip(names, fields, strict=True) if is_image(f)]
            if found:
                return Header(names, separator, number), ("path", *found)
    if not (header := find_header(lines, _LIKE_A_PATH.fullmatch)):
        return None, ()
    found = [name.lower() for name in header.names if _LIKE_A_PATH.fullmatch(name)]
    return header, ("path", *([name for name in found if name != "id"] or found))


def _named_columns(
    path: str, header: Header, paths: tuple[str, ...], class_column: str | None, findings: Findings
) -> dict[str, int]:
    names, where = [name.lower() for name in header.names], f"{path}, line {header.line}"
    synonyms = _SYNONYMS | {"path": paths}
    synonyms |= {"class": (class_column.lower(),)} if class_column else {}
    columns = {}
    for column, choices in synonyms.items():
        # A column's own name wins, and otherwise there must be no choice.
        found = [at for at, name in enumerate(names) if name == choices[0]]
        found = found or [at for at, name in enumerate(names) if name in choices]
        if len(found) > 1:
            option = {"path": "image_column", "class": "class_column"}.get(column)
            raise DataError(
                f"{where}: several columns could be the {column}: "
                f"{some([header.names[at] for at in found])}. "
                + (f"Choose one with {option}" if option else "Rename all but one")
            )
        if found:
            columns[column] = found[0]
    unused = [name for at, name in enumerate(header.names) if name and at not in columns.values()]
    if "class" not in columns and class_column != NO_CLASS_COLUMN and (class_column or unused):
        raise DataError(
            f"{where}: no column is called {' or '.join(synonyms['class'])}; name one of "
            f"{some(unused or header.names, 20)} with class_column, or pass class_column=False"
        )
    if doubtful := [name.lower() for name in unused if _MAY_MATTER.search(name.lower())]:
        findings.account.doubt(
            f"{path}: {some(doubtful)} are plain columns: only instance, view and split shape games"
        )
    return columns


def _without_header(
    path: str, lines: list[str], class_column: str | None, findings: Findings
) -> tuple[Header, dict[str, int], Iterator[tuple[int, list[str]]]]:
    """The columns are called `#1`, `#2` and so on. The first that is not the path is the class."""
    lines = ["" if line.startswith("#") and not _PATH_END.search(line) else line for line in lines]
    filled = [at for at, line in enumerate(lines) if line.strip(_SEPARATORS + ' "')]
    if not filled:
        raise DataError(f"{path} lists no images")
    with_paths = (at for at in filled[:_LINES_TO_SEARCH] if _PATH_END.search(lines[at]))
    start = next(with_paths, filled[0])
    if start == filled[0] and _is_header(lines[start]) and filled[1:]:
        start = filled[1]
    above = [lines[at].strip() for at in filled[: filled.index(start)]]
    titles = [line for line in above if not _is_header(line) and not line.isdecimal()]
    findings.account.leave_out(titles, "they name no image", unit="line")

    # A row that lacks its label must not make the file a list of paths alone.
    top = [lines[at].rstrip(_SEPARATORS + " ") for at in filled[filled.index(start) :][:2]]
    first = top[-1] if is_image(top[0].strip('"')) else top[0]
    end = _PATH_END.search(first)
    beside = first[end.end() :].lstrip('" ')[:1] if end and first[end.end() :].strip('"') else first
    separator = separator_of(beside) if set(beside) & set(_SEPARATORS) else " "
    fields = _by_spaces(first) if separator == " " else _fields(first, separator)
    header = Header([f"#{n + 1}" for n in range(len(fields))], separator, start)

    paths = (name for name, field in zip(header.names, fields, strict=True) if is_image(field))
    wanted = findings.image_column or next(paths, "#1")
    others = [name for name in header.names if name != wanted]
    if wanted not in header.names or class_column not in (None, "", NO_CLASS_COLUMN, *others):
        raise DataError(
            f"{path} has no column {class_column if wanted in header.names else wanted!r}. Its "
            f"first row is {some(fields, 20)}: without a header, these are {some(header.names)}"
        )
    columns = {"path": header.names.index(wanted)}
    if others and class_column != NO_CLASS_COLUMN:
        columns["class"] = header.names.index(class_column or others[0])
    if others[1:] and not class_column:
        findings.account.doubt(
            f"{path} has no header, and its column {others[0]} is taken for the class: pass "
            f"class_column={others[0]!r}, or one of {some(others[1:])}"
        )
    if separator != " ":
        return header, columns, read_cells(path, lines, header, list(columns.values()))

    def rows() -> Iterator[tuple[int, list[str]]]:
        for at in filled[filled.index(start) :]:
            if len(found := _by_spaces(lines[at])) != len(fields):
                raise DataError(
                    f"{path}, line {at + 1}: expected {len(fields)} fields, as in the first row, "
                    f"but found {some(found)}"
                )
            yield at + 1, found

    return header, columns, rows()


def _is_header(line: str) -> bool:
    return bool(_LIKE_A_PATH.fullmatch(line.split()[0]))


def _by_spaces(line: str) -> list[str]:
    """A path may hold spaces, and so may a label that is not a number."""
    line = line.rstrip(_SEPARATORS + " ").replace('"', "").strip()
    if end := _PATH_END.search(line):
        name, rest = line[: end.end()], line[end.end() :].split()
        return [name, *rest] if all(map(_NUMBER.fullmatch, rest)) else [name, " ".join(rest)]
    words = line.split()  # An id, followed by numbers or else by one word.
    last = max((at for at, word in enumerate(words) if not _NUMBER.fullmatch(word)), default=0)
    count = max(1, min(last + 1, len(words) - 1))
    return [" ".join(words[:count]), *words[count:]]
