"""Parquet files whose images are Hugging Face's `{bytes, path}`, or plain bytes."""

import io
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import accumulate
from typing import IO, Any

import numpy as np
from PIL import Image

from ..._errors import BackendError, DataError, ReadFault, some
from ..._runtime.locks import Lock
from ..._runtime.per_process import PerProcess
from ..._table.columns import Column
from ..conventions import NoImages, is_metadata, splits_of
from ..doubts import doubt_shard_names
from ..files import FileSource, ImageFiles, Shards
from ..leftovers import account_for
from ..listed import scan_listed, with_paths_marked
from ..region_scan import scan_with_boxes
from ..roles import Field, Options, find_roles, image_views, named
from ..scan import Findings, Scan
from ..sheets import Items, Sheet, Sheets
from ..storage.archive import archive_stem, is_tar
from ..storage.blob import Blob
from ..storage.scratch import Scratch
from ..storage.tree import Tree
from ..storage.walk import extension, is_image
from .interface import Contents, Format


class ParquetShards(Shards):
    """Parquet gives an image only with its whole row group, and games ask in shuffled order.

    So a group's images go to a temporary file when the first is needed, and come from there.
    """

    keys_are_positions = True

    def __init__(self, scan: Scan, path: str) -> None:
        super().__init__(scan, path, read_sheet)
        self._scratch = PerProcess(Scratch)
        self._groups: PerProcess[dict[object, _Group]] = PerProcess(partial(defaultdict, _Group))
        _pyarrow()  # A cached scan has not needed it, and the first batch is too late to ask.

    def rescan(self, shard: str, findings: Findings) -> Scan:
        return _scan_files(self.scan.root, [shard], findings)

    def read(self, record: int) -> bytes:
        shard, number, row = map(int, self.scan.locations[record])
        row_and_column = self.table.keys[record].removeprefix(f"{self.scan.shards[shard]}/")
        column = row_and_column.partition("/")[2]
        group = self._groups.get()[shard, number, column]
        with group.lock:
            if group.kept:
                start, end = group.offsets[row : row + 2]
                return group.kept.read(start, end - start)
            images = self._read_group(record, number, column)
            group.offsets = [0, *accumulate(map(len, images))]
            scratch = self._scratch.get()
            with suppress(ReadFault):  # Without room, the group is just read again the next time.
                group.kept = scratch.keep(images, self.path(record))
            return images[row]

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


class _Group:
    """The images of one column in one row group."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.offsets: list[int] = []
        self.kept: Blob | None = None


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
    except DataError:
        raise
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
    return ParquetShards(scan, path) if scan.shards else ImageFiles(scan, path, read_sheet)


def _scan_files(root: str, shards: Sequence[str], findings: Findings) -> Scan:
    keys: list[str] = []
    numbers = []  # Each item's shard, row group, row in that group, row among all, and view.
    files: list[Sheet] = []
    without_images: dict[str, list[str]] = {}
    unused: dict[str, None] = {}
    is_linked = set()
    count = 0
    for number, (shard, split) in enumerate(zip(shards, splits_of(root, shards), strict=True)):
        path = os.path.join(root, shard)
        findings.watch(path)
        with _opened(findings.tree, path) as file:
            views = _image_columns(file, findings.image_column, path)
            if not views:
                without_images[shard] = file.schema_arrow.names
                continue
            others = [column for column in file.schema_arrow if column.name not in views]
            unused.update((column.name, None) for column in others if _has_bytes(column.type))
            sheet = _sheet(file, path, findings.tree)._replace(split=split)
            links = _links(file, views)
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
        files.append(sheet._replace(fields=links + sheet.fields))
        if sheet.size:
            is_linked.add(bool(links))
        spots = [(group, row) for group, size in enumerate(sizes) for row in range(size)]
        keys += [f"{shard}/{row}/{column}" for row in range(sheet.size) for column in views]
        own = [(number, *s, n, view) for n, s in enumerate(spots, count) for view in views.values()]
        numbers.append(np.array(own, np.int64).reshape(-1, 5))
        count += sheet.size

    if not files:
        raise NoImages(
            f"cannot read {os.path.join(root, shards[0])}: it needs a column of images, as bytes "
            f"or {{bytes, path}}, but has {some(without_images[shards[0]], 20)}. Name one with "
            "image_column. Pass features to from_arrays. If it lists image files, pass "
            "layout='manifest'"
        )
    if len(is_linked) != 1:
        fault = "hold images in some, and only paths in others" if is_linked else "have no rows"
        raise DataError(f"the Parquet files in {root} {fault}")
    account = findings.account
    account.leave_out(without_images, "they have no column of images", "Name one with image_column")
    advice = "To play on one that holds images, name it with image_column"
    account.leave_out(unused, "their bytes are not the photo or a sketch", advice, "column")
    sheets = Sheets(files)
    options = findings.options if True in is_linked else Options(None, findings.class_column)
    roles = find_roles(sheets.fields.values(), options, f"the Parquet data in {root}")
    if True in is_linked:
        return scan_listed("parquet", root, sheets, roles, findings)
    found = np.concatenate(numbers)
    items = Items(keys, found[:, 3], found[:, 4], sheets.splits())
    scan_images = partial(sheets.scan, "parquet", root, items, findings=findings)
    scan = scan_with_boxes(scan_images, sheets, roles, findings, has_repeats=False)
    return replace(scan, shards=tuple(shards), locations=found[:, :3].copy())


def _image_columns(file: Any, chosen: str | None, path: str) -> dict[str, int]:
    """Each column to read, with its view. Empty if the file has no images."""
    schema = file.schema_arrow
    names = [column.name for column in schema if _is_image_struct(column.type)]
    plain = [column.name for column in schema if _is_bytes(column.type)]
    if chosen:
        names += plain
    names = names or [name for name in plain if _holds_images(file, name)]
    fields = [Field(name, list, holds_images=True) for name in names]
    return image_views(fields, chosen, path) if fields else {}


def read_sheet(path: str, findings: Findings) -> Sheet:
    """Its columns but those of bytes. Any that name image files are marked."""
    with _opened(findings.tree, path) as file:
        sheet = _sheet(file, path, findings.tree)
        texts = [column.name for column in file.schema_arrow if "string" in str(column.type)]
        texts = [field.name for field in sheet.fields if field.name in texts]
        batch = next(file.iter_batches(1, columns=texts, use_threads=False), None)
    first = batch.to_pylist()[0] if texts and batch else {}
    firsts = [first.get(field.name) for field in sheet.fields]
    return sheet._replace(fields=with_paths_marked(sheet.fields, firsts))


def _sheet(file: Any, path: str, tree: Tree) -> Sheet:
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    fields = []
    for column in file.schema_arrow:
        if not _has_bytes(column.type):
            feature = features.get(column.name)
            names = feature.get("names", ()) if isinstance(feature, dict) else ()
            fields.append(
                Field(
                    column.name,
                    partial(_values, tree, path, column.name),
                    class_names=dict(enumerate(names)),
                    # It would be read from each file, to find at best that it is one-hot.
                    is_costly=not _pyarrow().types.is_integer(column.type),
                )
            )
    return Sheet(path, file.metadata.num_rows, fields, range(file.metadata.num_rows), "row")


def _values(tree: Tree, path: str, name: str) -> Any:
    with _opened(tree, path) as file:
        pieces = file.read([name], use_threads=False).column(0).chunks
    arrays = [array for array in map(_plain_numbers, pieces) if array is not None]
    if len(arrays) == len(pieces) and len({array.shape[1:] for array in arrays}) == 1:
        return np.concatenate(arrays)
    values = (value for piece in pieces for value in piece.to_pylist())
    plain = (type(None), str, int, float, list, dict)  # Not dates or decimals.
    return [value if isinstance(value, plain) else str(value) for value in values]


def _has_bytes(kind: Any) -> bool:
    inner = (kind.field(at).type for at in range(kind.num_fields))
    return _is_bytes(kind) or _is_image_struct(kind) or any(map(_has_bytes, inner))


def _is_bytes(kind: Any) -> bool:
    types = _pyarrow().types
    return bool(types.is_binary(kind) or types.is_large_binary(kind))


def _is_image_struct(kind: Any) -> bool:
    return bool(_pyarrow().types.is_struct(kind)) and any(part.name == "bytes" for part in kind)


def _holds_images(file: Any, column: str) -> bool:
    """Plain bytes may also be a hash or an embedding. A failed download leaves a gap."""
    if is_image(f"image.{column}") or named("path", [column.partition("_")[0]]):
        return True
    first = next(file.iter_batches(16, columns=[column], use_threads=False), None)
    for value in filter(None, first.column(0).to_pylist() if first else ()):
        with suppress(OSError, ValueError, Image.DecompressionBombError):
            return bool(Image.open(io.BytesIO(value)))
    return False


def _links(file: Any, views: dict[str, int]) -> list[Field]:
    """Each column's paths, if the file leaves its images outside, as `to_parquet` may."""
    first = next(file.iter_batches(1, columns=list(views), use_threads=False), None)
    if first is None or not all(map(_pyarrow().types.is_struct, first.schema.types)):
        return []
    if any((value or {}).get("bytes") for value in first.to_pylist()[0].values()):
        return []
    values = file.read(list(views), use_threads=False).to_pydict()
    if not all(value and value.get("path") for column in values.values() for value in column):
        return []
    paths = {name: [value["path"] for value in column] for name, column in values.items()}
    return [Field(name, paths[name].copy, holds_images=True) for name in paths]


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
