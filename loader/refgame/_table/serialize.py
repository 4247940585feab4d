"""A table as named arrays, for storing and sending it without pickle.

Names are UTF-8, with a zero byte after each. A list with a name that cannot be written so is
JSON instead, under `exact_<list>`. Hold-outs, if there are any, are a JSON list of their names,
and for each a row that marks its records and one that marks its classes.
"""

import json
from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .table import COLUMNS, NAMES, HoldOut, Table


def table_to_arrays(table: Table) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for field in NAMES:
        names = tuple(getattr(table, field))
        joined = _join(names)
        if joined is None:
            arrays[f"exact_{field}"] = _as_json(names)
        else:
            arrays[field] = np.frombuffer(joined, np.uint8)
    arrays |= {name: getattr(table, name) for name in COLUMNS}
    if table.hold_outs:
        parts = table.hold_outs.values()
        arrays["hold_outs"] = _as_json(tuple(table.hold_outs))
        arrays["hold_out_records"] = np.array([part.has_record for part in parts])
        arrays["hold_out_classes"] = np.array(
            [[name in part.classes for name in table.classes] for part in parts]
        )
    return arrays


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
    if "hold_outs" in arrays:
        fields["hold_outs"] = _hold_outs(arrays, fields["classes"])
    return Table(**fields)


def _hold_outs(arrays: Mapping[str, NDArray[Any]], classes: tuple[str, ...]) -> dict[str, HoldOut]:
    names = json.loads(arrays["hold_outs"].tobytes())
    records = arrays["hold_out_records"].astype(bool).reshape(len(names), len(arrays["labels"]))
    marks = arrays["hold_out_classes"].reshape(len(names), len(classes))
    return {
        name: HoldOut(has_record, frozenset(compress(classes, has_class)))
        for name, has_record, has_class in zip(names, records, marks, strict=True)
    }


def _as_json(names: tuple[str, ...]) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(names).encode(), np.uint8)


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
