"""Reads the text files that people write."""

import codecs
import os
import re
from pathlib import Path

from ._errors import DataError

PathLike = str | os.PathLike[str]

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_lines(path: PathLike) -> list[str]:
    """The file's lines, whatever its Unicode encoding and line ends."""
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {os.fspath(path)}: {error.strerror}") from error
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{os.fspath(path)}, line {line}: the text is not {encoding.upper()}; save it as UTF-8"
        ) from None
    # Joined files have byte order marks inside, and DOS ends a file with Ctrl-Z.
    return re.split(r"\r*\n|\r", text.replace("\ufeff", "").rstrip("\x1a"))


def _encoding(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:64]:
        return "utf-16-be" if data[:64].index(b"\0") % 2 == 0 else "utf-16-le"
    return "utf-8"
