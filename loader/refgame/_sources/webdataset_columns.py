"""The text members and JSON fields of tar samples."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from .._arrays import Ints
from .._errors import DataError
from .._system.faults import passing_faults
from .._table.columns import Column, ColumnReaders, text_column
from .column_types import column_of_cells, column_of_values
from .files import FileSource
from .webdataset import CLASS_FIELDS, samples_of

_TEXTS = ("txt", "text", "transcript", "caption")
_NUMBERS = ("cls2", "index", "inx", "id", *CLASS_FIELDS)


def columns_of(source: FileSource) -> ColumnReaders:
    members, fields = _members(source), dict[str, None]()
    if (described := members.pop("json", None)) is not None:
        for _, found in _each(source, described, _fields):
            fields |= dict.fromkeys(found)
    choices = (source.class_column,) if source.class_column else CLASS_FIELDS
    if used := [name.lower() for name in choices if name.lower() in members]:
        del members[used[0]]
    elif used := [name for name in choices if name in fields]:
        del fields[used[0]]
    return {name: partial(_read_member, source, name, at) for name, at in members.items()} | {
        f"json.{name}" if name in members else name: partial(_read_field, source, name, described)
        for name in fields
    }


def _members(source: FileSource) -> dict[str, Ints]:
    """For each kind of member that holds text, each record's offset and size, or zeros."""
    scan = source.scan
    record_at = {(shard, at): n for n, (shard, at, _) in enumerate(scan.locations.tolist())}
    members: dict[str, Ints] = defaultdict(lambda: np.zeros((len(scan.table), 2), np.int64))
    for shard, name in enumerate(scan.shards):
        path = os.path.join(scan.root, name)
        with source.as_scanned(path), passing_faults(f"read {path}"):
            for _, sample, _ in samples_of(source.tree, path, source.class_column):
                places = ((shard, member.offset_data) for member in sample.values())
                records = [record_at[place] for place in places if place in record_at]
                for field, member in sample.items():
                    if field == "json" or field.rpartition(".")[2] in _TEXTS + _NUMBERS:
                        members[field][records] = member.offset_data, member.size
    return members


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
    if name.rpartition(".")[2] in _NUMBERS:
        return column_of_cells(name, [text.strip() for text in texts], source.describe)
    return text_column(texts)


def _read_field(source: FileSource, name: str, places: Any) -> Column:
    found = dict(_each(source, places, lambda text: _fields(text).get(name)))
    return column_of_values(name, [found.get(record) for record in range(len(places))])
