"""A table as named arrays, for storing and sending it without pickle.

Names are UTF-8, with a zero byte after each. A list with a name that cannot be written so also
comes as JSON, under `exact_<list>`. Readers that do not know of that see the name with escapes.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._text import printable
from .table import COLUMNS, NAMES, Table


def table_to_arrays(table: Table) -> dict[str, NDArray[Any]]:
    packed = {}
    for field in NAMES:
        names = tuple(getattr(table, field))
        if (joined := _joined(names)) is None:
            packed[f"exact_{field}"] = json.dumps(names).encode()
            joined = _join([printable(name) for name in names])
        packed[field] = joined
    arrays: dict[str, NDArray[Any]] = {k: np.frombuffer(v, np.uint8) for k, v in packed.items()}
    return arrays | {name: getattr(table, name) for name in COLUMNS}


def table_from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Table:
    """Raises `ValueError` unless there is one name for each item, class and split."""
    fields: dict[str, Any] = {name: arrays[name] for name in COLUMNS}
    counts = (len(arrays["labels"]), arrays["labels"].max() + 1, arrays["splits"].max() + 1)
    for field, count in zip(NAMES, counts, strict=True):
        exact = arrays.get(f"exact_{field}")
        names = _split(arrays[field].tobytes()) if exact is None else json.loads(exact.tobytes())
        if len(names) != count:
            raise ValueError(
                f"it has {len(names)} names for {count} {field}: an older refgame has cut a name "
                "at a zero byte"
            )
        fields[field] = tuple(names)
    return Table(**fields)


def _joined(names: tuple[str, ...]) -> bytes | None:
    """None if they would not come back as they are."""
    with suppress(UnicodeEncodeError):
        if _split(joined := _join(names)) == names:
            return joined
    return None


def _join(names: Sequence[str]) -> bytes:
    """File names need not be valid Unicode."""
    return "\0".join([*names, ""]).encode(errors="surrogateescape")


def _split(joined: bytes) -> tuple[str, ...]:
    return tuple(joined.decode(errors="surrogateescape").split("\0")[:-1])
