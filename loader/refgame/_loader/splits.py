"""A catalog's named parts."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._table.table import Table

Part = TypeVar("Part")


class Splits(dict[str, Part]):
    """Lists each split by its name, and also answers to `"train+val"` and to `"all"`."""

    def __init__(self, table: Table, part_of: Callable[[Table], Part]) -> None:
        self._table = table
        self._part_of = part_of
        self._tables = table.named_splits()
        super().__init__({name: part_of(split) for name, split in self._tables.items()})

    def __missing__(self, name: str) -> Part:
        joined = self._table
        if name != "all":
            records = [self._tables[one].records for one in str(name).split("+")]
            joined = joined.select(np.isin(joined.records, np.concatenate(records)))
        return self._part_of(joined.as_one_split(name))
