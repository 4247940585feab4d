"""The ways in which people save a text file."""

import unicodedata

AS_SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "big-endian utf-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "cr before crlf": lambda text: text.replace("\n", "\r\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n,,\n")).encode(),
    "no last newline": lambda text: text.strip().encode(),
    "tabs": lambda text: text.replace(",", "\t").replace("g ", "g\t").encode(),
    "semicolons": lambda text: text.replace(",", ";").replace("g ", "g; ").encode(),
    "unquoted": lambda text: text.replace('"', "").encode(),
    "backslashes": lambda text: text.replace("/", "\\").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
}
