"""Text is UTF-8, or UTF-16 with its mark. Anything else is refused with its cause."""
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
    "a\x1ab\n",
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff")],
)
def test_unicode_files_read(tmp_path, encoding, mark, line_end):
    for text in TEXTS:
        (tmp_path / "list").write_bytes((mark + text.replace("\n", line_end)).encode(encoding))
        assert read_lines(tmp_path / "list") == text.split("\n")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_other_forms_of_unicode_are_refused(tmp_path, encoding):
    for text in TEXTS:
        (tmp_path / "list").write_bytes(text.encode(encoding))
        with pytest.raises(rg.DataError, match=r"UTF-16 without a byte order mark|is not UTF-8"):
            read_lines(tmp_path / "list")


@pytest.mark.parametrize(
    ("data", "cause"),
    [("cat\n".encode("utf-8-sig") * 2, "files that were joined"), (b"cat\ndog\x1a", "Ctrl-Z")],
)
def test_what_would_pass_for_part_of_a_name_is_refused(tmp_path, data, cause):
    (tmp_path / "list").write_bytes(data)
    with pytest.raises(rg.DataError, match=f"line 2: .*{cause}"):
        read_lines(tmp_path / "list")


@pytest.mark.parametrize(
    ("word", "encoding"), [("café", "cp1252"), ("Äpfel\n", "mac_roman"), ("ねこ", "shift_jis")]
)
def test_legacy_encodings_are_refused_with_their_line(tmp_path, word, encoding):
    (tmp_path / "list").write_bytes(f"cat\n{word}".encode(encoding))
    with pytest.raises(rg.DataError, match="line 2: the text is not UTF-8"):
        read_lines(tmp_path / "list")
