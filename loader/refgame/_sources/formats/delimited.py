"""Reads a list of images that is a text: CSV, lines of `path label`, or JSON Lines."""

import json
import re
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import islice

from ..._errors import DataError
from ..._text import SEPARATORS, BadRow, fields_of_line, rows_of, separator_of
from ..listed import with_paths_marked
from ..roles import Field, named
from ..scan import Findings
from ..sheets import Cells, Sheet
from ..storage.walk import IMAGE_EXTENSIONS, is_image

_LINES_TO_SEARCH = 50
_ROWS_AT_ONCE = 500
_BLANK = SEPARATORS + ' "'
_PATH_END = re.compile(rf"\.({'|'.join(sorted(IMAGE_EXTENSIONS))})(?=[\s\",;|]|$)", re.IGNORECASE)
_NUMBERS = re.compile(r"[-\d.\s]*")


def read_json_lines(path: str, findings: Findings) -> Sheet:
    rows = {}
    for number, line in enumerate(findings.tree.lines(path), start=1):
        if line.strip():
            try:
                rows[number] = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise DataError(f"{path}, line {number}: it is not JSON: {error}") from None
            if not isinstance(rows[number], dict):
                raise DataError(f"{path}, line {number}: it is not a JSON object")
    names = {name: None for row in rows.values() for name in row if name}
    columns = {name: [row.get(name) for row in rows.values()] for name in names}
    fields = [Field(name, values.copy) for name, values in columns.items()]
    firsts = [next(filter(None, values), "") for values in columns.values()]
    return Sheet(path, len(rows), with_paths_marked(fields, firsts), list(rows))


def read_delimited(path: str, findings: Findings) -> Sheet:
    """In one pass. Without a header, the fields are called `#1`, `#2` and so on."""
    lines = findings.tree.lines(path)
    names, separator, start = _header(path, lines, findings)
    numbers = array("q")
    rows = _checked_rows(path, lines, names, separator, start, numbers)
    # A text for many cells takes a twentieth of their memory. `lines` refuses any zero byte.
    packed: list[list[str]] = [[] for _ in names]
    firsts = [""] * len(names)
    while some_rows := list(islice(rows, _ROWS_AT_ONCE)):
        for at, cells in enumerate(zip(*some_rows, strict=True)):
            packed[at].append("\0".join(cells))
            firsts[at] = firsts[at] or next(filter(None, map(str.strip, cells)), "")

    def unpacked(at: int) -> Cells:
        cells = "\0".join(packed[at]).split("\0") if numbers else []
        return Cells(list(map(str.strip, cells)), separator)

    places = [at for at, name in enumerate(names) if name]
    fields = [Field(names[at], partial(unpacked, at)) for at in places]
    fields = with_paths_marked(fields, [firsts[at] for at in places])
    return Sheet(path, len(numbers), fields, numbers)


def _header(path: str, lines: list[str], findings: Findings) -> tuple[list[str], str, int]:
    """The names, the separator, and the number of lines above the first row."""
    filled = (at for at, line in enumerate(lines) if line.strip(_BLANK) and not _is_comment(line))
    top = list(islice(filled, _LINES_TO_SEARCH + 1))
    if not top:
        raise DataError(f"{path} lists no images")
    first = next((n for n, at in enumerate(top) if _PATH_END.search(lines[at])), None)

    def has_paths(names: list[str]) -> bool:
        return bool(named("path", names) or named("id", names)) or findings.image_column in names

    above = {at: fields_of_line(lines[at], separator_of(lines[at])) for at in top[:first]}
    headers = [at for at, names in above.items() if has_paths(names)]
    if headers:
        at = max(headers, key=lambda at: sum(map(bool, above[at])))
        return above[at], separator_of(lines[at]), at + 1

    if first is None:  # The rows hold ids.
        first = int(len(top) > 1 and has_paths(lines[top[0]].split()[:1]))
    separator, width = _shape([lines[at] for at in top[first : first + 2]])
    line = lines[top[first - 1]] if first else ""
    if separator != " ":
        names = fields_of_line(line, separator)
        if len(names) >= width and sum(map(bool, names)) > 1:
            return names, separator, top[first]
    elif has_paths(line.split()[:1]) and len(line.split()) >= width:
        if len(_cells_by_spaces(lines[top[first]], len(line.split()))) == len(line.split()):
            return line.split(), separator, top[first]
    elif len(line.split()) == width - 1 > 1:  # The paths' column has no name.
        return ["path", *line.split()], separator, top[first]
    skipped = [lines[at].strip() for at in top[:first]]
    titles = [text for text in skipped if not text.isdecimal() and not has_paths(text.split()[:1])]
    findings.account.leave_out(titles, "they name no image", unit="line")
    return [f"#{n + 1}" for n in range(width)], separator, top[first]


def _shape(first_two: list[str]) -> tuple[str, int]:
    """The separator and the number of cells of the row that all others must resemble."""
    first = first_two[0].rstrip(SEPARATORS + " ")
    if is_image(first.strip('"')):
        # A first row that lacks its label must not make the file a list of paths alone.
        first = first_two[-1].rstrip(SEPARATORS + " ")
    # A path may hold any separator, so the character after its end tells most.
    end = _PATH_END.search(first)
    after_path = first[end.end() :] if end else ""
    telling = after_path.lstrip('" ')[:1] if after_path.strip('"') else first
    if not any(separator in telling for separator in SEPARATORS):
        return " ", len(_cells_by_spaces(first))
    separator = separator_of(telling)
    return separator, len(fields_of_line(first, separator))


def _checked_rows(
    path: str, lines: list[str], names: list[str], separator: str, start: int, numbers: "array[int]"
) -> Iterator[list[str]]:
    """Rows of the header's width. `numbers` gets their lines. Repeats of the header are skipped."""
    width = len(names)
    header = _lowered(names)
    model = "first row" if names[0] == "#1" else "header"
    body = lines[start:]
    if model != "header" or separator == " ":
        body = ["" if _is_comment(line) else line for line in body]
    rows = rows_of(body, separator)
    if separator == " ":
        rows = ((at, at + 1, _cells_by_spaces(line, width)) for at, line in enumerate(body))
    try:
        for at, end, cells in rows:
            if not "".join(cells).strip(_BLANK):
                continue
            if cells[0].strip().lower() == header[0] and _lowered(cells) == header:
                continue
            for line in body[at + 1 : end]:  # A stray quote further down may close an open one.
                if line.count(separator) >= width - 1 and _is_like_a_row(line, separator):
                    raise BadRow(at, "a quote is left open, and takes in the rows below it")
            if len(cells) != width:
                # Empty cells at a row's end may be left out, but only a header tells which.
                is_short = len(cells) < width and (model != "header" or separator == " ")
                if is_short or "".join(cells[width:]).strip():
                    raise BadRow(at, f"{len(cells)} fields, but the {model} has {width}")
                cells = (cells + [""] * width)[:width]
            numbers.append(start + at + 1)
            yield cells
    except BadRow as error:
        raise DataError(f"{path}, line {start + error.at + 1}: {error}") from None


def _lowered(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _is_like_a_row(line: str, separator: str) -> bool:
    return separator == "\t" or bool(_PATH_END.search(line))


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not _PATH_END.search(line) and not line.startswith(("#,", "#;"))


def _cells_by_spaces(line: str, width: int = 0) -> list[str]:
    """A path may hold spaces, and so may a label that is not a number."""
    line = line.rstrip(SEPARATORS + " ").replace('"', "").strip()
    end = _PATH_END.search(line)
    if end:
        path, rest = line[: end.end()], line[end.end() :]
        words = rest.split()
        is_apart = len(words) == width - 1 or _NUMBERS.fullmatch(rest)
        return [path, *words] if is_apart else [path, " ".join(words)]
    # An id without an extension, followed by numbers or else by one word.
    words = line.split()
    texts = [at for at, word in enumerate(words) if not _NUMBERS.fullmatch(word)]
    words_in_id = max(1, min(max(texts, default=0) + 1, len(words) - 1))
    return [" ".join(words[:words_in_id]), *words[words_in_id:]]
