"""Files of arrays, which hold images or features with their labels."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ..._arrays import Ints
from ..._errors import BackendError, DataError, ImageError, OptionError, some
from ..._rows.disk_cache.folder import CacheFolder
from ..._runtime.faults import raise_if_passing
from ..._runtime.stamps import Stamp, Version, file_version, stamp_of
from ..._table.column_values import as_column
from ..._table.columns import Column, ColumnReaders
from ..account import Account
from ..arrays import ArraySource
from ..leftovers import account_for
from ..roles import Options, named, table_of
from ..source import Pinned
from ..storage.locate import is_url
from ..storage.tree import LocalTree
from ..storage.walk import extension, is_litter
from .array_fields import JOIN_THEM, ArrayFields, may_be_labels, split_and_stem
from .array_readers import READERS, Stored

_MOST_FILES = 100
_VALUES_AT_ONCE = 4 << 20
_PAPERWORK_EXTENSIONS = ("md", "txt", "json", "csv", "tsv", "py", "yaml", "")


def holds_arrays(path: str) -> bool:
    """Whether it is a file of arrays, or a folder with such files and nothing else that is data."""
    if not os.path.isdir(path):
        return extension(path) in READERS and (is_url(path) or os.path.isfile(path))
    has_arrays = False
    with suppress(PermissionError), os.scandir(path) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            if entry.is_dir() or extension(entry.name) not in (*READERS, *_PAPERWORK_EXTENSIONS):
                return False
            has_arrays |= extension(entry.name) in READERS
    return has_arrays


class ArrayFiles(ArraySource):
    """Images or features from files, with the labels and columns that lie beside them.

    Each split has an array of its own, and `data` is the first. Rows are read as they are needed.
    """

    def __init__(self, path: str, options: Options) -> None:
        if is_url(path):
            raise OptionError("files of arrays are read in place, so download them first")
        self._arguments = (path, options)
        self.location = os.path.realpath(path)
        self.root = path if os.path.isdir(path) else os.path.dirname(path)
        self.account: Account = Account()
        self._stamps: dict[str, Stamp] = {}
        self._versions: list[Version | None] = []
        self._arrays: dict[str, Stored] = {}
        with self._reading():
            if path == self.root:
                self._list_folder()
            else:
                options = self._list_with_labels_beside(path, options)
            self._fields = ArrayFields(self._arrays, options, path)
            items = self._fields.items
            self._pieces = list(map(self._piece, items.values()))
            sizes = [piece.data.shape[0] for piece in self._pieces]
            places = [(split, i) for split, n in zip(items, sizes, strict=True) for i in range(n)]
            keys = [f"{split}/{i}".lstrip("/") for split, i in places]
            self.table = table_of(keys, self._fields.roles, splits=[split for split, _ in places])
            self._account(path, options)
        if len({(piece.data.shape[1:], piece.dtype) for piece in self._pieces}) > 1:
            raise DataError(
                f"the rows of {self._fields.listed(items.values())} in {path} differ in shape or "
                "type: choose one with image_column"
            )
        self._starts = np.cumsum([0, *sizes])
        first = self._pieces[0]
        self.data = first.data
        self.dtype = first.dtype
        self.holds_images = first.holds_images
        self.has_two_levels = first.has_two_levels
        self.vectors = first.vectors
        self.is_mapped = True
        self._has_rows_elsewhere = any(self._arrays[name].is_elsewhere for name in items.values())

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments, {"_stamps": self._stamps}

    def read(self, records: Ints) -> NDArray[Any]:
        # Reading the mapping of a file that has been cut short would end the process.
        self._require_unchanged(int(records[0]))
        runs = np.split(records, records.searchsorted(self._starts[1:-1]))
        pieces = zip(self._pieces, runs, self._starts, strict=False)
        with self._reading():
            rows = [piece.read(run - start) for piece, run, start in pieces if len(run)]
        self._require_unchanged(int(records[0]))
        return np.concatenate(rows) if len(rows) > 1 else rows[0]

    def version(self, record: int) -> Version | None:
        """Only while the files are as they were opened, as their rows may date from then."""
        if not all(self._versions) or self._has_rows_elsewhere:
            return None
        if any(stamp_of(path) != stamp for path, stamp in self._stamps.items()):
            return None
        files = [version.text for version in self._versions if version]
        return Version("\0".join([*files, *self._fields.items.values(), str(record)]))

    def require_present(self) -> None:
        LocalTree().require_present(self.root)

    def pinned(self, records: Ints, cache: CacheFolder | None, threads: int) -> Pinned:
        """A file that changes fails to read anyway, so one digest of all rows will do."""
        digest = xxhash.xxh3_64(f"{self.dtype} {self.data.shape[1:]}".encode())
        for _, rows in self.in_chunks():
            digest.update(rows.tobytes())
        return Pinned(self, self.root, np.array([digest.intdigest()], np.uint64))

    def in_chunks(self) -> Iterator[tuple[Ints, NDArray[Any]]]:
        """All records, with their rows as `[records, values]` in the machine's byte order."""
        count = len(self.table)
        values = math.prod(self.data.shape[1:])
        size = max(1, _VALUES_AT_ONCE // values)
        for start in range(0, count, size):
            records = np.arange(start, min(start + size, count))
            rows = self.read(records)
            native = np.array(rows, rows.dtype.newbyteorder("="), order="C")
            yield records, native.reshape(-1, values)

    def columns(self) -> ColumnReaders:
        return {name: partial(self._column, name) for name in self._fields.columns}

    def _column(self, name: str) -> Column:
        self._require_unchanged(0)
        with self._reading():
            return as_column(name, self._fields.columns[name].read(), self.table.keys)

    def _require_unchanged(self, record: int) -> None:
        for path, before in self._stamps.items():
            # `chmod` and `ln` move the time of the last change, but leave the data alone.
            if stamp_of(path)._replace(changed=before.changed) != before:
                raise ImageError(f"{path} has changed or gone since it was opened", record)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (BackendError, DataError):
            raise
        except Exception as error:  # Each format's library raises many kinds.
            if not isinstance(error, OptionError):
                raise_if_passing(error, f"read {self._arguments[0]}")
            raise DataError(f"cannot read {self._arguments[0]}: {error}") from error

    def _list(self, path: str, prefix: str) -> None:
        if extension(path) not in READERS:
            raise ValueError(f"files of arrays end in {some(READERS, len(READERS))}")
        self._stamps[path] = stamp_of(path)
        self._versions.append(file_version(os.path.realpath(path), self._stamps[path]))
        for name, array in READERS[extension(path)](path):
            name = "/".join(filter(None, (prefix, name))) or "data"
            if name in self._arrays:
                raise ValueError(f"two files have an array {name!r}: move one of them away")
            self._arrays[name] = array

    def _files(self) -> list[str]:
        """Those in the root that are not yet read."""
        with suppress(PermissionError):
            names = [name for name in sorted(os.listdir(self.root)) if not is_litter(name)]
            return [name for name in names if os.path.join(self.root, name) not in self._stamps]
        return []

    def _list_folder(self) -> None:
        files = [name for name in self._files() if extension(name) in READERS]
        if len(files) > _MOST_FILES:
            raise ValueError(f"it has over {_MOST_FILES} files of arrays. {JOIN_THEM}")
        for name in files:
            self._list(os.path.join(self.root, name), _stem(name))
        account_for(self._files(), self.account)

    def _list_with_labels_beside(self, path: str, options: Options) -> Options:
        """A file of one array has its labels in another. Gives the options by the arrays' names."""
        self._list(path, _stem(path) if extension(path) == "npy" else "")
        wanted = options.class_column
        if len(self._arrays) != 1 or wanted is False:
            return options
        (rows,) = self._arrays
        beside = self._beside(path)
        if wanted:
            files = [f for f in self._files() if wanted in (f, _stem(f), beside.get(f))]
        else:
            files = [file for file, stem in beside.items() if named("class", [stem])]
        files = [file for file in files if extension(file) in READERS]
        for file in [file for file in files if extension(file) == extension(path)] or files:
            # It belongs to the split that the rows' array has, whatever the file is called.
            name = f"{split_and_stem(rows)[0]}/{split_and_stem(_stem(file))[1]}".lstrip("/")
            self._list(os.path.join(self.root, file), name)
            options = Options(options.image_column or rows, wanted and name)
        return options

    def _beside(self, path: str) -> dict[str, str]:
        """The other files of the same split, each with the rest of its name."""
        own_split, _ = split_and_stem(_stem(path))
        found = {file: split_and_stem(_stem(file)) for file in self._files()}
        return {file: stem for file, (split, stem) in found.items() if split == own_split}

    def _piece(self, name: str) -> ArraySource:
        try:
            return ArraySource(self._arrays[name].open(), None)
        except OptionError as error:
            raise ValueError(
                f"{name!r}: {error} (Catalog.from_arrays takes such options)"
            ) from None

    def _account(self, path: str, options: Options) -> None:
        fields = self._fields
        why = f"they are not plain with a value for each item of {some(fields.items.values())}"
        advice = "image_column chooses other items"
        self.account.leave_out(map(fields.with_shape, fields.unused), why, advice, "array")
        if "class" in fields.roles.fields or options.class_column is False:
            return
        files = [file for file, stem in self._beside(path).items() if may_be_labels(stem)]
        if files or fields.columns:
            self.account.doubt(
                f"{path} gets one class. If one of {some([*files, *fields.columns])} has its "
                "labels, pass that array as class_column, or give them to Catalog.from_arrays"
            )


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]
