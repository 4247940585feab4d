"""How version 2 of the CSV spells names that a text file or a spreadsheet would not keep."""

import re

# A spreadsheet runs a cell that starts so, even in quotes.
_FORMULA = re.compile(r"\t|\s*[=+@-]")
# Line breaks, what readers drop, bytes that are not UTF-8, and the start of a formula where a
# spreadsheet that expects other separators would begin a cell.
_UNSAFE = re.compile(r"[\0\r\n\ufeff\ud800-\udfff]|(?<=[;\t])[=+@-]")
_TO_ESCAPE = re.compile(f"%|{_UNSAFE.pattern}")
_ESCAPE = re.compile(r"%([0-9A-F]{2})|%u([0-9A-F]{4})")


def needs_escapes(name: str) -> bool:
    return bool(_FORMULA.match(name) or _UNSAFE.search(name))


def escaped(name: str) -> str:
    def in_hex(found: re.Match[str]) -> str:
        is_byte = (code := ord(found[0])) < 0x80 or 0xDC80 <= code <= 0xDCFF
        return f"%{code & 0xFF:02X}" if is_byte else f"%u{code:04X}"

    mark = "'" if name.startswith("'") or _FORMULA.match(name) else ""
    return mark + _TO_ESCAPE.sub(in_hex, name)


def unescaped(field: str) -> str:
    def from_hex(found: re.Match[str]) -> str:
        if found[1]:
            return bytes.fromhex(found[1]).decode(errors="surrogateescape")
        return chr(int(found[2], 16))

    return _ESCAPE.sub(from_hex, field.removeprefix("'"))
