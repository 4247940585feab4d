"""Reads the text files that people write, and words text for them to read."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ._errors import DataError

PathLike = str | os.PathLike[str]
_CONTROLS = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")
# These decode without an error, and would then pass for part of a name.
_STRAYS = {
    "\0": "a zero byte, as UTF-16 without a byte order mark has",
    "\ufeff": "a byte order mark inside it, as files that were joined have",
}


def read_lines(path: PathLike, errors: str = "strict") -> list[str]:
    """The lines of a file on this machine, as `lines_of` reads them."""
    try:
        data = Path(path).expanduser().read_bytes()
    except ValueError as error:  # The path holds a zero byte.
        raise DataError(f"cannot read {os.fspath(path)!r}: {error}") from error
    except OSError as error:
        raise DataError(f"cannot read {os.fspath(path)}: {error.strerror}") from error
    return lines_of(data, path, errors)


def lines_of(data: bytes, path: PathLike, errors: str = "strict") -> list[str]:
    """Reads UTF-8, or UTF-16 with its byte order mark, with any line ends.

    With `errors="surrogateescape"`, names keep whatever bytes they hold.
    """

    def refusal(line: int, cause: str) -> DataError:
        return DataError(f"{os.fspath(path)}, line {line}: the text {cause}; save it as UTF-8")

    encoding = json.detect_encoding(data)
    if encoding not in _ENCODINGS:
        raise refusal(1, "looks like UTF-32, or UTF-16 without a byte order mark")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(line, f"is not {error.encoding.upper()}") from None
    for character, stray in _STRAYS.items():
        if errors == "strict" and character in text:
            raise refusal(text.count("\n", 0, text.index(character)) + 1, f"has {stray}")
    if text.endswith("\x1a"):
        raise refusal(text.count("\n") + 1, "ends with Ctrl-Z, which old Windows tools add")
    return text.split("\n")


def printable(text: str) -> str:
    """With escapes for what would break a line of output, or steer a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def readable_size(size: float) -> str:
    if size < 1000:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 1000:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:.1f} TB"


SEPARATORS = ",;\t|"
_LONGEST_HEADER = 10_000


class BadRow(ValueError):
    def __init__(self, at: int, cause: str) -> None:
        super().__init__(cause)
        self.at = at
        """The row's first line, from 0."""


def rows_of(lines: Sequence[str], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Reads any delimited text. Each row comes with the start and end of its slice of `lines`.

    Raises `BadRow` where `csv` would drop a quote, or read on to the end for lack of one.
    """
    text = (line + "\n" for line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    # The strict reader would also refuse spaces after a quote, so it checks a copy without them.
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    start = 0
    try:
        for cells in reader:
            if '"' in lines[start]:
                unpadded = [padding.sub('"', line) for line in lines[start : reader.line_num]]
                next(csv.reader(unpadded, reader.dialect, strict=True))
            yield start, reader.line_num, cells
            start = reader.line_num
    except csv.Error as error:
        cause = str(error)
        if '"' in lines[start] and (reader.line_num > start + 1 or "limit" not in cause):
            cause = (
                "a cell starts with a quote but does not end with one. Put it in quotes, and "
                "double those inside it"
            )
        raise BadRow(start, cause) from None


def fields_of_line(line: str, separator: str) -> list[str]:
    """The cells of a table's first line, without their quotes and padding."""
    reader = csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
    return [field.strip() for field in next(reader)]


def separator_of(line: str) -> str:
    """The separator that cuts a table's first line into the most cells, or else a comma."""
    # `csv.Sniffer` prefers any comma, and so would misread `path;class;size, in cm`.
    return max(SEPARATORS, key=lambda separator: len(fields_of_line(line, separator)))
