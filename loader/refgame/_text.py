"""Reads the text files that people write."""

import csv
import json
import os
import re
from pathlib import Path

from ._errors import DataError

PathLike = str | os.PathLike[str]
_CONTROLS = re.compile(r"[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def read_lines(path: PathLike, errors: str = "strict") -> list[str]:
    """The file's lines, whatever its Unicode encoding and line ends."""
    try:
        data = Path(path).expanduser().read_bytes()
    except ValueError as error:  # The path holds a zero byte.
        raise DataError(f"cannot read {os.fspath(path)!r}: {error}") from error
    except OSError as error:
        raise DataError(f"cannot read {os.fspath(path)}: {error.strerror}") from error
    return lines_of(data, path, errors)


def lines_of(data: bytes, path: PathLike, errors: str = "strict") -> list[str]:
    # The call needs a byte order mark or a Latin character, and unmarked UTF-16 may have one later.
    telling = re.search(rb"^\xff\xfe|^\xfe\xff|\0", data[:64])
    encoding = json.detect_encoding(data[telling.start() & ~1 :] if telling else data)
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line, kind = data.count(b"\n", 0, error.start) + 1, error.encoding.upper()
        raise DataError(
            f"{os.fspath(path)}, line {line}: the text is not {kind}; save it as UTF-8"
        ) from None
    # Joined files have byte order marks inside, and DOS ends a file with Ctrl-Z.
    *ended, last = text.replace("\ufeff", "").rstrip("\x1a").split("\n")
    return "\r".join([*(line.rstrip("\r") for line in ended), last]).split("\r")


def printable(text: str) -> str:
    """With escapes for what would break a line of output, or steer a terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def readable_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


SEPARATORS = ",;\t|"
_LONGEST_HEADER = 10_000


def fields_of_line(line: str, separator: str) -> list[str]:
    """The cells of a table's first line, without their quotes and padding."""
    reader = csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
    return [field.strip() for field in next(reader)]


def separator_of(line: str) -> str:
    """The separator that cuts a table's first line into the most cells, or else a comma."""
    # `csv.Sniffer` prefers any comma, and so would misread `path;class;size, in cm`.
    return max(SEPARATORS, key=lambda separator: len(fields_of_line(line, separator)))
