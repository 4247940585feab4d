"""The text members and JSON fields of tar samples."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from ..._arrays import Ints
from ..._errors import DataError
from ..._runtime.faults import passing_faults
from ..._table.column_types import column_of_cells, column_of_values
from ..._table.columns import Column, ColumnReaders, text_column
from ..files import FileSource
from .samples import NUMBER_ENDINGS, json_field
from .webdataset import is_column, samples_of


def columns_of(source: FileSource) -> ColumnReaders:
    members, class_keys = _members(source)
    fields: dict[str, None] = {}
    if (described := members.pop("json", None)) is not None:
        for _, found in _each(source, described, _fields):
            fields |= dict.fromkeys(found)
    fields = {name: None for name in fields if name not in class_keys}
    return {name: partial(_read_member, source, name, at) for name, at in members.items()} | {
        f"json.{name}" if name in members else name: partial(_read_field, source, name, described)
        for name in fields
    }


def _members(source: FileSource) -> tuple[dict[str, Ints], set[str]]:
    """For each kind of member that holds text, each record's offset and size, or zeros.

    With them come the JSON keys that gave the class.
    """
    scan, class_keys = source.scan, set[str]()
    record_at = {(shard, at): n for n, (shard, at, _) in enumerate(scan.locations.tolist())}
    members: dict[str, Ints] = defaultdict(lambda: np.zeros((len(scan.table), 2), np.int64))
    for shard, name in enumerate(scan.shards):
        path = os.path.join(scan.root, name)
        with source.as_scanned(path), passing_faults(f"read {path}"):
            for _, sample, label in samples_of(source.tree, path, source.class_column):
                places = ((shard, member.offset_data) for member in sample.values())
                records = [record_at[place] for place in places if place in record_at]
                class_keys.add(label.key)
                described = json_field(sample)
                for field, member in sample.items():
                    if (
                        records
                        and field != label.field
                        and (field == described or is_column(field))
                    ):
                        column = "json" if field == described else field
                        members[column][records] = member.offset_data, member.size
    return members, class_keys


def _each(
    source: FileSource, places: Ints, parse: Callable[[str], Any]
) -> Iterator[tuple[int, Any]]:
    """Each record that has the member, with what it holds."""
    for path, records in groupby(np.flatnonzero(places[:, 1]).tolist(), source.path):
        with (
            source.as_scanned(path),
            passing_faults(f"read {path}"),
            source.tree.open(path) as file,
        ):
            for record in records:
                file.seek(places[record, 0])
                try:
                    yield record, parse(file.read(places[record, 1]).decode("utf-8-sig"))
                except (ValueError, RecursionError) as error:
                    raise DataError(
                        f"cannot read the text beside {source.describe(record)}: {error}"
                    ) from error


def _fields(text: str) -> dict[str, Any]:
    found = json.loads(text)
    return found if isinstance(found, dict) else {"json": found}


def _read_member(source: FileSource, name: str, places: Ints) -> Column:
    found = dict(_each(source, places, lambda text: text.rstrip("\r\n")))
    texts = [found.get(record, "") for record in range(len(places))]
    if name.rpartition(".")[2] in NUMBER_ENDINGS:
        return column_of_cells(name, [text.strip() for text in texts], source.describe)
    return text_column(texts)


def _read_field(source: FileSource, name: str, places: Any) -> Column:
    found = dict(_each(source, places, lambda text: _fields(text).get(name)))
    return column_of_values(name, [found.get(record) for record in range(len(places))])
