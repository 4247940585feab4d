"""The other columns of Parquet files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow
from pyarrow import types
from pyarrow.parquet import ParquetFile

from ..._arrays import Ints
from ..._errors import DataError
from ..._runtime.faults import passing_faults
from ..._table.column_types import column_of_values
from ..._table.columns import Column, ColumnReaders
from ..files import FileSource
from ..storage.walk import extension
from .parquet import class_column_of, has_bytes, image_columns, linked_files


def columns_of(source: FileSource) -> ColumnReaders:
    names: dict[str, None] = {}
    for path in _paths(source):
        with _opened(source, path) as file:
            if not (images := image_columns(file, source.scan.findings.image_column)):
                continue
            schema = file.schema_arrow
            used = ("split", class_column_of(schema, source.class_column), *images)
            names |= {f.name: None for f in schema if f.name not in used and not has_bytes(f.type)}
    return {name: partial(_read, source, name) for name in names}


def _paths(source: FileSource) -> list[str]:
    scan = source.scan
    paths = [os.path.join(scan.root, shard) for shard in scan.shards]
    # A scan of files that only link to their images lists no shards.
    named = (path for path in scan.findings.watched if extension(path) == "parquet")
    return paths or [path for path in named if source.tree.kind(path) != "folder"]


@contextmanager
def _opened(source: FileSource, path: str) -> Iterator[Any]:
    with source.as_scanned(path), passing_faults(f"read {path}"):
        try:
            with source.tree.open(path) as raw, ParquetFile(raw, pre_buffer=False) as file:
                yield file
        except (OSError, ValueError, pyarrow.ArrowException) as error:
            raise DataError(f"cannot read {path}: {error}") from error


def _read(source: FileSource, name: str) -> Column:
    pieces, count = [], 0
    group_starts: list[Ints] = []
    row_of_file: dict[str, int] = {}
    for path in _paths(source):
        with _opened(source, path) as file:
            if not (images := image_columns(file, source.scan.findings.image_column)):
                group_starts.append(np.array([count]))
                continue
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
            group_starts.append(np.cumsum([count, *sizes]))
            if name in file.schema_arrow.names:
                pieces += file.read([name], use_threads=False).column(0).chunks
            else:
                pieces.append(pyarrow.nulls(sum(sizes)))
            if not source.scan.shards:
                links = linked_files(file, images, source.tree, os.path.dirname(path))
                for files in (links or {}).values():
                    row_of_file |= {linked: row for row, linked in enumerate(files, count)}
            count += sum(sizes)
    if source.scan.shards:
        rows = [group_starts[at][group] + row for at, group, row in source.scan.locations.tolist()]
    else:
        rows = source.by_record(row_of_file, source.opened)
    column: Column = _column(name, [piece for piece in pieces if len(piece)])[rows]
    return column


def _column(name: str, pieces: list[Any]) -> Column:
    arrays = [array for array in map(_plain_numbers, pieces) if array is not None]
    if len(arrays) == len(pieces) and len({(a.dtype, a.shape[1:]) for a in arrays}) == 1:
        return np.concatenate(arrays)
    values = (value for piece in pieces for value in piece.to_pylist())
    plain = (type(None), str, int, float, list, dict)  # Not dates or decimals.
    return column_of_values(name, [v if isinstance(v, plain) else str(v) for v in values])


def _plain_numbers(piece: Any) -> Column | None:
    """Numbers of one shape without gaps keep their type, and never become Python's objects."""
    shape = [len(piece)]
    if isinstance(piece, pyarrow.FixedShapeTensorArray) and not piece.null_count:
        return np.array(piece.to_numpy_ndarray())
    piece = getattr(piece, "storage", piece)
    while hasattr(piece, "value_lengths") and not piece.null_count:
        if len(lengths := piece.value_lengths().unique()) != 1 or not lengths[0].as_py():
            return None
        shape.append(lengths[0].as_py())
        piece = piece.flatten()
    kinds = (types.is_boolean, types.is_integer, types.is_floating)
    if piece.null_count or not any(is_kind(piece.type) for is_kind in kinds):
        return None
    return np.reshape(piece.to_numpy(zero_copy_only=False), shape)
