"""A table as named arrays, for storing and sending it without pickle."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Bytes
from .table import COLUMNS, NAMES, Table


def pack_table(table: Table) -> dict[str, NDArray[Any]]:
    names = {name: pack_names(getattr(table, name)) for name in NAMES}
    return names | {name: getattr(table, name) for name in COLUMNS}


def unpack_table(arrays: Mapping[str, NDArray[Any]]) -> Table:
    fields: dict[str, Any] = {name: unpack_names(arrays[name]) for name in NAMES}
    fields |= {name: arrays[name] for name in COLUMNS}
    return Table(**fields)


def pack_names(names: Sequence[str]) -> Bytes:
    """UTF-8, with a zero byte after each name. File names need not be valid Unicode."""
    return np.frombuffer("\0".join([*names, ""]).encode(errors="surrogateescape"), np.uint8)


def unpack_names(packed: Bytes) -> tuple[str, ...]:
    return tuple(packed.tobytes().decode(errors="surrogateescape").split("\0")[:-1])
