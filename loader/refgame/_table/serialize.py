"""A table as named arrays, for storing and sending it without pickle.

Names are UTF-8, with a zero byte after each. A list with a name that cannot be written so is
JSON instead, under `exact_<list>`.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .table import COLUMNS, NAMES, Table


def table_to_arrays(table: Table) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for field in NAMES:
        names = tuple(getattr(table, field))
        joined = _join(names)
        if joined is None:
            arrays[f"exact_{field}"] = np.frombuffer(json.dumps(names).encode(), np.uint8)
        else:
            arrays[field] = np.frombuffer(joined, np.uint8)
    return arrays | {name: getattr(table, name) for name in COLUMNS}


def table_from_arrays(arrays: Mapping[str, NDArray[Any]]) -> Table:
    """Raises `ValueError` unless there is one name for each item, class and split."""
    fields: dict[str, Any] = {name: arrays[name] for name in COLUMNS}
    counts = (len(arrays["labels"]), arrays["labels"].max() + 1, arrays["splits"].max() + 1)
    for field, count in zip(NAMES, counts, strict=True):
        if f"exact_{field}" in arrays:
            names = tuple(json.loads(arrays[f"exact_{field}"].tobytes()))
        else:
            names = _split(arrays[field].tobytes())
        # In a scan that 0.1 stored, a name with a zero byte reads as two.
        if len(names) != count:
            raise ValueError(f"it has {len(names)} names for {count} {field}")
        fields[field] = names
    return Table(**fields)


def _join(names: tuple[str, ...]) -> bytes | None:
    """None if the names would not come back as they are."""
    try:
        # File names need not be valid Unicode.
        joined = "\0".join([*names, ""]).encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return None
    return joined if _split(joined) == names else None


def _split(joined: bytes) -> tuple[str, ...]:
    return tuple(joined.decode(errors="surrogateescape").split("\0")[:-1])
