"""Scans and reads Parquet files whose images are Hugging Face's `{bytes, path}`, or plain bytes."""

import io
import json
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from PIL import Image

from ..._errors import BackendError, DataError, some
from ..._runtime.files import nameless_file
from ..._runtime.locks import Lock
from ..._table.build import ONLY_CLASS, UNLABELLED, Place, build_table, numbers_first
from ..._table.table import PHOTO, SKETCH, composed
from ..conventions import NO_CLASS_COLUMN, NoImages, chosen_views, doubt_unused_labels, splits_of
from ..files import Shards
from ..scan import Findings, Scan
from ..storage.tree import Tree
from .manifest import scan_listed

try:
    import pyarrow
    from pyarrow.parquet import ParquetFile
except ImportError as error:
    raise BackendError("Parquet files need pyarrow: install refgame's extra `parquet`") from error

_CLASS_COLUMNS = ("label", "class", "category", "labels")
_LIKE_A_CLASS = re.compile("class|label|category", re.IGNORECASE)
_PHOTO_COLUMN = re.compile(r"(image|img|photo|jpe?g|png|webp)([_.]?(bytes|data))?", re.IGNORECASE)


class ParquetShards(Shards):
    """Parquet gives an image only with its whole row group, and games ask in shuffled order.

    So a group's images go to a temporary file when the first is needed, and come from there.
    """

    def __init__(self, scan: Scan, path: str) -> None:
        super().__init__(scan, path)
        self._spools: dict[int, _Spool] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.scan, self.location), vars(self) | {"_spools": {}}

    def read(self, record: int) -> bytes:
        shard, group, row = self.scan.locations[record].tolist()
        column = self.scan.table.keys[record][len(self.scan.shards[shard]) :].split("/", 2)[2]
        # By process, since a forked child must not write where its parent does.
        spool = self._spools.get(os.getpid()) or self._spools.setdefault(os.getpid(), _Spool())
        with spool.locks[key := (self.stamp(record), shard, group, column)]:
            if (data := spool.read(key, row)) is None:
                spool.write(key, images := self._read_group(record, group, column))
                data = images[row]
        return data

    def _read_group(self, record: int, group: int, column: str) -> list[bytes]:
        self.require_unchanged(record, self.tree.stamp(path := self.path(record)))
        try:
            # Python's own file keeps the number of a system error, which tells whose fault it is.
            with self.tree.open(path) as raw, ParquetFile(raw, pre_buffer=False) as file:
                values = file.read_row_group(group, [column], use_threads=False).column(0)
        except pyarrow.ArrowException as error:
            raise OSError(str(error)) from error
        self.require_unchanged(record, self.tree.stamp(path))
        return [
            (value["bytes"] if isinstance(value, dict) else value) or b""
            for value in values.to_pylist()
        ]


class _Spool:
    def __init__(self) -> None:
        self.locks: dict[object, Lock] = defaultdict(Lock)
        self._file, self._room = nameless_file(self, "unpack Parquet images")
        self._offsets: dict[object, list[int]] = {}
        self._lock = Lock()

    def read(self, group: object, row: int) -> bytes | None:
        # A signal handler must not move the file's position under the code that it interrupts.
        if self._lock.is_mine() or not (offsets := self._offsets.get(group)):
            return None
        with self._lock:
            self._file.seek(offsets[row])
            return self._file.read(offsets[row + 1] - offsets[row])

    def write(self, group: object, images: list[bytes]) -> None:
        """Without room, the group is just read again the next time."""
        if self._lock.is_mine():
            return
        with self._lock, suppress(OSError):
            offsets = np.cumsum([self._file.seek(0, os.SEEK_END), *map(len, images)]).tolist()
            if offsets[-1] < self._room and all(self._file.write(i) == len(i) for i in images):
                self._offsets[group] = offsets


def scan_shards(
    root: str, shards: Sequence[str], class_column: str | None, findings: Findings
) -> Scan:
    locations = array("q")
    class_numbers: dict[str, int] = {}
    linked: dict[str, Place] = {}
    without_images: dict[str, list[str]] = {}
    unused: dict[str, None] = {}
    without_class: dict[str, None] = {}

    def placed() -> Iterator[tuple[str, Place]]:
        for number, (shard, split) in enumerate(zip(shards, splits_of(root, shards), strict=True)):
            findings.watch(path := os.path.join(root, shard))
            try:
                with findings.tree.open(path) as raw, ParquetFile(raw, pre_buffer=False) as file:
                    schema = file.schema_arrow
                    if not (views := image_columns(file, findings.image_column)):
                        without_images[shard] = schema.names
                        continue
                    others = [column for column in schema if column.name not in views]
                    unused.update((c.name, None) for c in others if has_bytes(c.type))
                    if not class_column and not class_column_of(schema, None):
                        without_class.update((column.name, None) for column in others)
                    classes = _classes(file, class_column, class_numbers)
                    links = linked_files(file, views, findings.tree, os.path.dirname(path))
                    splits = [split] * len(classes)
                    if "split" in file.schema_arrow.names:
                        splits = list(map(str, file.read(["split"]).column(0).to_pylist()))
                    groups = map(file.metadata.row_group, range(file.num_row_groups))
                    sizes = [group.num_rows for group in groups]
            except (OSError, ValueError, pyarrow.ArrowException) as error:
                raise DataError(f"cannot read {path}: {error}") from error
            rows = ((group, row) for group, size in enumerate(sizes) for row in range(size))
            for row, (spot, class_name) in enumerate(zip(rows, classes, strict=True)):
                instance = f"{number} {row}" if len(views) > 1 else None
                for column, view in views.items():
                    place = Place(class_name, instance, view, splits[row])
                    if not links:
                        locations.extend((number, *spot))
                        yield f"{shard}/{row}/{column}", place
                    elif linked.setdefault(links[column][row], place) is not place:
                        raise DataError(f"{path}, row {row}: {links[column][row]} is listed twice")

    def order(name: str) -> tuple[object, ...]:
        return (class_numbers.get(name, len(class_numbers)), *numbers_first(name))

    table = build_table(placed(), order)
    if linked and len(table):
        raise DataError(f"some Parquet files in {root} hold images, and others only their paths")
    if len(without_images) == len(shards):
        raise NoImages(
            f"cannot read {os.path.join(root, shards[0])}: it needs a column of images, as bytes "
            f"or {{bytes, path}}, but has {some(without_images[shards[0]], 20)}. Name one with "
            "image_column. If it lists image files, call it metadata.parquet and open its folder"
        )
    account = findings.account
    account.leave_out(without_images, "they have no column of images", "Name one with image_column")
    advice = "To play on one that holds images, name it with image_column"
    account.leave_out(unused, "their bytes are not the photo or a sketch", advice, "column")
    doubt_unused_labels(without_class, f"the Parquet files in {root}", account)
    if linked:
        return scan_listed("parquet", root, linked, order, findings)
    if not len(table):
        raise DataError(f"the Parquet files in {root} have no rows")
    return Scan("parquet", root, table, findings, tuple(shards), np.array(locations).reshape(-1, 3))


def image_columns(file: Any, chosen: str | None) -> dict[str, int]:
    """Each column to read, with its view. Empty if the file has no images."""
    schema = file.schema_arrow
    names = [
        column.name
        for column in schema
        if pyarrow.types.is_struct(column.type) and "bytes" in (part.name for part in column.type)
    ]
    plain = [column.name for column in schema if _is_bytes(column.type)]
    if chosen and (names or plain):
        if (views := chosen_views(chosen)).keys() <= {*names, *plain}:
            return views
        raise ValueError(f"image_column must be among {some(names + plain)}; got {chosen!r}")
    if not (names := names or [name for name in plain if _holds_images(file, name)]):
        return {}
    sketches = [name for name in names if "sketch" in name.lower() and len(names) > 1]
    photos = [name for name in names if name not in sketches]
    if len(photos) > 1:
        usual = [name for name in photos if name.lower() in ("image", "img", "photo")]
        photos = usual or list(filter(_PHOTO_COLUMN.fullmatch, photos))
    if len(photos) != 1:
        raise ValueError(f"choose the photos among {some(names)} with image_column")
    return {photos[0]: PHOTO} | dict.fromkeys(sketches, SKETCH)


@contextmanager
def _opened(tree: Tree, path: str) -> Iterator[Any]:
    try:
        with tree.open(path) as raw, ParquetFile(raw, pre_buffer=False) as file:
            yield file
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise DataError(f"cannot read {path}: {error}") from error


def column_names(tree: Tree, path: str) -> list[str]:
    with _opened(tree, path) as file:
        return list(file.schema_arrow.names)


def rows_of(tree: Tree, path: str) -> list[dict[str, Any]]:
    with _opened(tree, path) as file:
        names = [column.name for column in file.schema_arrow if not has_bytes(column.type)]
        return list(file.read(names, use_threads=False).to_pylist())


def has_bytes(kind: Any) -> bool:
    return _is_bytes(kind) or any(has_bytes(kind.field(at).type) for at in range(kind.num_fields))


def _is_bytes(kind: Any) -> bool:
    return bool(pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind))


def _holds_images(file: Any, column: str) -> bool:
    """Plain bytes may also be a hash or an embedding. A failed download leaves a gap."""
    if _PHOTO_COLUMN.fullmatch(column):
        return True
    first = next(file.iter_batches(16, columns=[column], use_threads=False), None)
    for value in filter(None, first.column(0).to_pylist() if first else ()):
        with suppress(OSError, ValueError, Image.DecompressionBombError):
            return bool(Image.open(io.BytesIO(value)))
    return False


def linked_files(
    file: Any, columns: Iterable[str], tree: Tree, folder: str
) -> dict[str, list[str]] | None:
    """Each column's paths, if the file leaves its images outside, as `to_parquet` may."""
    first = next(file.iter_batches(1, columns=list(columns), use_threads=False), None)
    if first is None or not all(map(pyarrow.types.is_struct, first.schema.types)):
        return None
    if any((value or {}).get("bytes") for value in first.to_pylist()[0].values()):
        return None
    values = file.read(list(columns), use_threads=False).to_pydict()
    if not all(value and value.get("path") for column in values.values() for value in column):
        return None
    return {
        name: [tree.resolve(folder, value["path"]) for value in column]
        for name, column in values.items()
    }


def _class_names(schema: Any) -> dict[str, list[str]]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {c: f["names"] for c, f in features.items() if isinstance(f, dict) and "names" in f}


def class_column_of(schema: Any, column: str | None) -> str | None:
    if column == NO_CLASS_COLUMN:
        return None
    if column is None:
        named = _class_names(schema)
        choices = [c for usual in _CLASS_COLUMNS for c in schema.names if c.lower() == usual][:1]
        choices = choices or list(named) or [c for c in schema.names if _LIKE_A_CLASS.search(c)]
        if len(choices) > 1:
            raise ValueError(f"choose among {some(choices)} with class_column")
        if not choices:
            return None
        column = choices[0]
    if column not in schema.names or pyarrow.types.is_nested(schema.field(column).type):
        raise ValueError(
            f"it has no column {column!r} with one class in each row: name one of "
            f"{some(schema.names, 20)} with class_column, or pass class_column=False"
        )
    return column


def _classes(file: Any, column: str | None, class_numbers: dict[str, int]) -> list[str]:
    if (column := class_column_of(file.schema_arrow, column)) is None:
        return [ONLY_CLASS] * int(file.metadata.num_rows)
    names: dict[object, str] = {None: UNLABELLED, -1: UNLABELLED}
    first_number: dict[str, int] = {}
    for number, name in enumerate(_class_names(file.schema_arrow).get(column, [])):
        # ImageNet has two classes called "crane".
        is_first = first_number.setdefault(name, number) == number
        names[number] = name if is_first else f"{name} ({number})"
        class_numbers.setdefault(composed(names[number]), number)
    values = file.read([column], use_threads=False).column(0).to_pylist()
    return [names.get(value) or str(value) for value in values]
