"""The files on which detectors of encodings go wrong."""
# ruff: noqa: RUF001

import pytest

import refgame as rg
from refgame._text import read_lines

TEXTS = [
    "a",
    "cat",
    "кот\nсобака",
    "猫\n犬",
    "ねこ\nいぬ",
    "łódź\nłódź\n",
    "zebra\nсобака",
    "🐱\n🐶",
]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_unicode_files_read_alone_and_joined(tmp_path, encoding, mark):
    for text in TEXTS:
        saved = (mark + text).encode(encoding)
        (tmp_path / "one").write_bytes(saved)
        (tmp_path / "two").write_bytes(saved + "\r\n".encode(encoding) + saved)
        assert read_lines(tmp_path / "one") == text.split("\n")
        assert read_lines(tmp_path / "two") == text.split("\n") * 2


@pytest.mark.parametrize(
    ("word", "encoding"), [("café", "cp1252"), ("Äpfel\n", "mac_roman"), ("ねこ", "shift_jis")]
)
def test_legacy_encodings_are_refused_with_their_line(tmp_path, word, encoding):
    (tmp_path / "list").write_bytes(f"cat\n{word}".encode(encoding))
    with pytest.raises(rg.DataError, match="line 2: the text is not UTF-8"):
        read_lines(tmp_path / "list")
