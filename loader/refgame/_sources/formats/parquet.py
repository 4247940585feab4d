"""Parquet files whose images are Hugging Face's `{bytes, path}`, or plain bytes."""

import io
import json
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import IO, Any

import numpy as np
from PIL import Image

from ..._arrays import Ints
from ..._errors import BackendError, DataError, some
from ..._runtime.files import nameless_file
from ..._runtime.locks import Lock
from ..._table.build import ONLY_CLASS, UNLABELLED, Place, build_table, numbers_first
from ..._table.column_types import column_of_values
from ..._table.columns import Column, ColumnReaders
from ..._table.table import PHOTO, SKETCH, composed
from ..conventions import (
    NO_CLASS_COLUMN,
    USUAL_CLASS_COLUMNS,
    NoImages,
    chosen_views,
    distinct_names,
    is_metadata,
    splits_of,
)
from ..doubts import doubt_shard_names, doubt_unused_labels
from ..files import FileSource, ImageFiles, Shards
from ..leftovers import account_for
from ..scan import Findings, Scan, scan_listed
from ..storage.archive import archive_stem, is_tar
from ..storage.tree import Tree
from ..storage.walk import extension
from .interface import Contents, Format

_LIKE_A_CLASS = re.compile("class|label|category", re.IGNORECASE)
_PHOTO_COLUMN = re.compile(r"(image|img|photo|jpe?g|png|webp)([_.]?(bytes|data))?", re.IGNORECASE)


class ParquetShards(Shards):
    """Parquet gives an image only with its whole row group, and games ask in shuffled order.

    So a group's images go to a temporary file when the first is needed, and come from there.
    """

    keys_are_positions = True

    def __init__(self, scan: Scan, path: str) -> None:
        super().__init__(scan, path)
        self._spools: dict[int, _Spool] = {}
        _pyarrow()  # A cached scan has not needed it, and the first batch is too late to ask.

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.scan, self.location), vars(self) | {"_spools": {}}

    def rescan(self, shard: str) -> Scan:
        return _scan_files(self.scan.root, [shard], self.scan.findings.anew())

    def columns(self) -> ColumnReaders:
        return _columns_of(self)

    def read(self, record: int) -> bytes:
        shard, group, row = self.scan.locations[record].tolist()
        row_and_column = self.table.keys[record].removeprefix(f"{self.scan.shards[shard]}/")
        column = row_and_column.partition("/")[2]
        # By process, since a forked child must not write where its parent does.
        spool = self._spools.get(os.getpid()) or self._spools.setdefault(os.getpid(), _Spool())
        key = (self.stamp(record), shard, group, column)
        with spool.locks[key]:
            data = spool.read(key, row)
            if data is None:
                images = self._read_group(record, group, column)
                spool.write(key, images)
                data = images[row]
        return data

    def _read_group(self, record: int, group: int, column: str) -> list[bytes]:
        pyarrow = _pyarrow()
        path = self.path(record)
        self.require_unchanged(record, self.tree.stamp(path))
        try:
            # Python's own file keeps the number of a system error, which tells whose fault it is.
            with self.tree.open(path) as raw, _parquet_file(raw) as file:
                values = file.read_row_group(group, [column], use_threads=False).column(0)
        except pyarrow.ArrowException as error:
            raise OSError(str(error)) from error
        self.require_unchanged(record, self.tree.stamp(path))
        return [
            (value["bytes"] if isinstance(value, dict) else value) or b""
            for value in values.to_pylist()
        ]


class LinkedImages(ImageFiles):
    """Image files whose paths stand in Parquet files, in place of their bytes."""

    def columns(self) -> ColumnReaders:
        return _columns_of(self)


class _Spool:
    """A temporary file with the images of the row groups that have been read."""

    def __init__(self) -> None:
        self.locks: dict[object, Lock] = defaultdict(Lock)
        self._file, self._room = nameless_file(self, "extract Parquet images")
        self._offsets: dict[object, list[int]] = {}
        self._lock = Lock()

    def read(self, group: object, row: int) -> bytes | None:
        offsets = self._offsets.get(group)
        # A signal handler must not move the file's position under the code that it interrupts.
        if not offsets or self._lock.is_mine():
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


def _pyarrow() -> Any:
    """pyarrow is an extra, and slow to import, so it is imported at first use."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        message = "Parquet files need pyarrow: install refgame's extra `parquet`"
        raise BackendError(message) from error
    return pyarrow


def has_pyarrow() -> bool:
    return bool(find_spec("pyarrow"))


def _parquet_file(raw: IO[bytes]) -> Any:
    return _pyarrow().parquet.ParquetFile(raw, pre_buffer=False)


@contextmanager
def _opened(tree: Tree, path: str) -> Iterator[Any]:
    pyarrow = _pyarrow()
    try:
        with tree.open(path) as raw, _parquet_file(raw) as file:
            yield file
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise DataError(f"cannot read {path}: {error}") from error


def _files(names: list[str]) -> list[str]:
    return [name for name in names if extension(name) == "parquet"]


def side_tables(names: list[str]) -> list[str]:
    """img2dataset repeats the JSON members of `00000.tar` in `00000.parquet`."""
    twins = {f"{archive_stem(name)}.parquet" for name in names if is_tar(name)}
    return [name for name in names if name in twins]


def _claims(contents: Contents) -> bool:
    if not contents.may_be_shards:
        return False
    files = set(_files(contents.names))
    if files and not has_pyarrow():
        # Files that only describe other data are no reason to ask for the extra.
        files -= set(side_tables(contents.names))
        if contents.images:
            files = {name for name in files if not is_metadata(name)}
    return bool(files)


def _scan(contents: Contents, findings: Findings) -> Scan:
    root = contents.root
    files = _files(contents.names)
    if not files:
        raise DataError(f"{root} holds no .parquet files; found {some(contents.names, 3)}")
    scan = _scan_files(root, files, findings)
    used = set(files)
    if not scan.shards:  # The files give only the paths of their images.
        start = len(os.path.join(root, ""))
        used.update(os.path.join(scan.root, key)[start:] for key in scan.table.keys)
    account_for((name for name in contents.names if name not in used), findings.account)
    if contents.layout == "auto":
        doubt_shard_names(root, scan.shards, "parquet", findings.account)
    return scan


def _source(scan: Scan, path: str) -> FileSource:
    return ParquetShards(scan, path) if scan.shards else LinkedImages(scan, path)


def _scan_files(root: str, shards: Sequence[str], findings: Findings) -> Scan:
    class_column = findings.class_column
    locations = array("q")
    class_numbers: dict[str, int] = {}
    linked: dict[str, Place] = {}
    without_images: dict[str, list[str]] = {}
    unused_bytes: dict[str, None] = {}
    beside_no_class: dict[str, None] = {}

    def placed(number: int, shard: str, split: str) -> Iterator[tuple[str, Place]]:
        """The images inside one file. Those that it only links to go to `linked`."""
        path = os.path.join(root, shard)
        findings.watch(path)
        with _opened(findings.tree, path) as file:
            schema = file.schema_arrow
            views = _image_columns(file, findings.image_column)
            if not views:
                without_images[shard] = schema.names
                return
            others = [column for column in schema if column.name not in views]
            unused_bytes.update((column.name, None) for column in others if _has_bytes(column.type))
            if not class_column and not _class_column_of(schema, None):
                beside_no_class.update((column.name, None) for column in others)
            classes = _classes(file, class_column, class_numbers)
            links = _linked_files(file, views, findings.tree, os.path.dirname(path))
            splits = [split] * len(classes)
            if "split" in schema.names:
                splits = list(map(str, file.read(["split"]).column(0).to_pylist()))
            sizes = _group_sizes(file)
        spots = ((group, row) for group, size in enumerate(sizes) for row in range(size))
        for row, (spot, class_name) in enumerate(zip(spots, classes, strict=True)):
            instance = f"{number} {row}" if len(views) > 1 else None
            for column, view in views.items():
                place = Place(class_name, instance, view, splits[row])
                if not links:
                    locations.extend((number, *spot))
                    yield f"{shard}/{row}/{column}", place
                elif links[column][row] in linked:
                    raise DataError(f"{path}, row {row}: {links[column][row]} is listed twice")
                else:
                    linked[links[column][row]] = place

    def order(name: str) -> tuple[object, ...]:
        return (class_numbers.get(name, len(class_numbers)), *numbers_first(name))

    by_file = map(placed, range(len(shards)), shards, splits_of(root, shards))
    table = build_table(chain.from_iterable(by_file), order)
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
    account.leave_out(unused_bytes, "their bytes are not the photo or a sketch", advice, "column")
    doubt_unused_labels(beside_no_class, f"the Parquet files in {root}", account)
    if linked:
        return scan_listed("parquet", root, linked, order, findings)
    if not len(table):
        raise DataError(f"the Parquet files in {root} have no rows")
    return Scan("parquet", root, table, findings, tuple(shards), np.array(locations).reshape(-1, 3))


def _group_sizes(file: Any) -> list[int]:
    return [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]


def _image_columns(file: Any, chosen: str | None) -> dict[str, int]:
    """Each column to read, with its view. Empty if the file has no images."""
    schema = file.schema_arrow
    names = [column.name for column in schema if _is_image_struct(column.type)]
    plain = [column.name for column in schema if _is_bytes(column.type)]
    if chosen and (names or plain):
        views = chosen_views(chosen)
        if views.keys() <= {*names, *plain}:
            return views
        raise ValueError(f"image_column must be among {some(names + plain)}; got {chosen!r}")
    names = names or [name for name in plain if _holds_images(file, name)]
    if not names:
        return {}
    sketches = [name for name in names if "sketch" in name.lower() and len(names) > 1]
    photos = [name for name in names if name not in sketches]
    if len(photos) > 1:
        usual = [name for name in photos if name.lower() in ("image", "img", "photo")]
        photos = usual or list(filter(_PHOTO_COLUMN.fullmatch, photos))
    if len(photos) != 1:
        raise ValueError(f"choose the photos among {some(names)} with image_column")
    return {photos[0]: PHOTO} | dict.fromkeys(sketches, SKETCH)


def column_names(tree: Tree, path: str) -> list[str]:
    with _opened(tree, path) as file:
        return list(file.schema_arrow.names)


def rows_of(tree: Tree, path: str) -> list[dict[str, Any]]:
    with _opened(tree, path) as file:
        names = [column.name for column in file.schema_arrow if not _has_bytes(column.type)]
        return list(file.read(names, use_threads=False).to_pylist())


def _has_bytes(kind: Any) -> bool:
    return _is_bytes(kind) or any(_has_bytes(kind.field(at).type) for at in range(kind.num_fields))


def _is_bytes(kind: Any) -> bool:
    types = _pyarrow().types
    return bool(types.is_binary(kind) or types.is_large_binary(kind))


def _is_image_struct(kind: Any) -> bool:
    return bool(_pyarrow().types.is_struct(kind)) and any(part.name == "bytes" for part in kind)


def _holds_images(file: Any, column: str) -> bool:
    """Plain bytes may also be a hash or an embedding. A failed download leaves a gap."""
    if _PHOTO_COLUMN.fullmatch(column):
        return True
    first = next(file.iter_batches(16, columns=[column], use_threads=False), None)
    for value in filter(None, first.column(0).to_pylist() if first else ()):
        with suppress(OSError, ValueError, Image.DecompressionBombError):
            return bool(Image.open(io.BytesIO(value)))
    return False


def _linked_files(
    file: Any, columns: Iterable[str], tree: Tree, folder: str
) -> dict[str, list[str]] | None:
    """Each column's paths, if the file leaves its images outside, as `to_parquet` may."""
    first = next(file.iter_batches(1, columns=list(columns), use_threads=False), None)
    if first is None or not all(map(_pyarrow().types.is_struct, first.schema.types)):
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


def _class_column_of(schema: Any, column: str | None) -> str | None:
    if column == NO_CLASS_COLUMN:
        return None
    if column is None:
        usual = [c for word in USUAL_CLASS_COLUMNS for c in schema.names if c.lower() == word]
        alike = list(filter(_LIKE_A_CLASS.search, schema.names))
        choices = usual[:1] or list(_class_names(schema)) or alike
        if len(choices) > 1:
            raise ValueError(f"choose among {some(choices)} with class_column")
        if not choices:
            return None
        column = choices[0]
    if column not in schema.names or _pyarrow().types.is_nested(schema.field(column).type):
        raise ValueError(
            f"it has no column {column!r} with one class in each row: name one of "
            f"{some(schema.names, 20)} with class_column, or pass class_column=False"
        )
    return column


def _classes(file: Any, column: str | None, class_numbers: dict[str, int]) -> list[str]:
    """Each row's class. `class_numbers` learns the order of the data set's own names."""
    column = _class_column_of(file.schema_arrow, column)
    if column is None:
        return [ONLY_CLASS] * int(file.metadata.num_rows)
    names: dict[object, str] = {None: UNLABELLED, -1: UNLABELLED}
    for number, name in enumerate(distinct_names(_class_names(file.schema_arrow).get(column, []))):
        names[number] = name
        class_numbers.setdefault(composed(name), number)
    values = file.read([column], use_threads=False).column(0).to_pylist()
    return [names.get(value) or str(value) for value in values]


def _columns_of(source: FileSource) -> ColumnReaders:
    findings = source.scan.findings
    names = []
    for path in _paths(source):
        with source.as_scanned(path), _opened(source.tree, path) as file:
            images = _image_columns(file, findings.image_column)
            if images:
                schema = file.schema_arrow
                used = ("split", _class_column_of(schema, findings.class_column), *images)
                names += [c.name for c in schema if c.name not in used and not _has_bytes(c.type)]
    return {name: partial(_read_column, source, name) for name in names}


def _paths(source: FileSource) -> list[str]:
    scan = source.scan
    if scan.shards:
        return [os.path.join(scan.root, shard) for shard in scan.shards]
    # A scan of files that only link to their images lists no shards, but has watched them.
    watched = _files(list(scan.findings.watched))
    return [path for path in watched if source.tree.kind(path) != "folder"]


def _read_column(source: FileSource, name: str) -> Column:
    """Joins the column of all files, and then takes each record's row from it."""
    pieces = []
    count = 0
    group_starts: list[Ints] = []
    row_of_file: dict[str, int] = {}
    for path in _paths(source):
        with source.as_scanned(path), _opened(source.tree, path) as file:
            images = _image_columns(file, source.scan.findings.image_column)
            sizes = _group_sizes(file) if images else []
            group_starts.append(np.cumsum([count, *sizes]))
            if not images:
                continue
            if name in file.schema_arrow.names:
                pieces += file.read([name], use_threads=False).column(0).chunks
            else:
                pieces.append(_pyarrow().nulls(sum(sizes)))
            if not source.scan.shards:
                links = _linked_files(file, images, source.tree, os.path.dirname(path))
                for files in (links or {}).values():
                    row_of_file |= {linked: row for row, linked in enumerate(files, count)}
            count += sum(sizes)
    if source.scan.shards:
        rows = [group_starts[at][group] + row for at, group, row in source.scan.locations.tolist()]
    else:
        rows = source.by_record(row_of_file, source.opened)
    column: Column = _joined(name, [piece for piece in pieces if len(piece)])[rows]
    return column


def _joined(name: str, pieces: list[Any]) -> Column:
    arrays = [array for array in map(_plain_numbers, pieces) if array is not None]
    if len(arrays) == len(pieces) and len({(a.dtype, a.shape[1:]) for a in arrays}) == 1:
        return np.concatenate(arrays)
    values = (value for piece in pieces for value in piece.to_pylist())
    plain = (type(None), str, int, float, list, dict)  # Not dates or decimals.
    return column_of_values(name, [v if isinstance(v, plain) else str(v) for v in values])


def _plain_numbers(piece: Any) -> Column | None:
    """Numbers of one shape without gaps keep their type, and never become Python's objects."""
    pyarrow = _pyarrow()
    if isinstance(piece, pyarrow.FixedShapeTensorArray) and not piece.null_count:
        return np.array(piece.to_numpy_ndarray())
    shape = [len(piece)]
    piece = getattr(piece, "storage", piece)  # An extension type wraps plain lists.
    while hasattr(piece, "value_lengths") and not piece.null_count:
        lengths = piece.value_lengths().unique()
        if len(lengths) != 1 or not lengths[0].as_py():
            return None
        shape.append(lengths[0].as_py())
        piece = piece.flatten()
    kinds = (pyarrow.types.is_boolean, pyarrow.types.is_integer, pyarrow.types.is_floating)
    if piece.null_count or not any(is_kind(piece.type) for is_kind in kinds):
        return None
    return np.reshape(piece.to_numpy(zero_copy_only=False), shape)


FORMAT = Format(("parquet",), _claims, _scan, _source)
