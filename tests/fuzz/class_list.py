"""The text file of the `classes` option."""

from contextlib import suppress

import refgame as rg
from refgame._table.narrow import class_names

from ._files import as_file, encodings

_CLASSES = ["cat", "café", "a/b", "# 1"]
_TABLE = rg.Catalog.from_arrays([[0.0]] * len(_CLASSES), _CLASSES)._table
SEEDS = encodings("cat\ncafé\n", '# kept\r\n "cat",\r\na\\b\\\r\n# 1', "cat\x1a", "cta")


def one_input(data: bytes) -> None:
    with suppress(rg.DataError):
        assert set(class_names(as_file(data), _TABLE)) <= set(_CLASSES)
