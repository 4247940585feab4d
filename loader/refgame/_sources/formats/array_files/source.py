"""A source that is a file of arrays, or a folder of such files."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...._arrays import Ints
from ...._errors import BackendError, DataError, ImageError, OptionError, some
from ...._runtime.faults import raise_if_passing
from ...._runtime.stamps import Stamp, stamp_of
from ...._table.column_values import as_column
from ...._table.columns import Column, ColumnReaders
from ...._table.table import Table
from ...array_table import array_table, numbered
from ...arrays import ArraySource
from ...storage.walk import extension
from .formats import FORMATS, Stored
from .roles import LIKE_LABELS, USUAL_LABELS, find_roles, listed, split_and_stem

_MOST_FILES = 100
_UNLABELLED = "unlabelled"
_VALUES_AT_ONCE = 4 << 20
_PAPERS = ("md", "txt", "json", "py", "yaml", "")


def holds_arrays(path: str) -> bool:
    """Whether it is a file of arrays, or a folder with such files and nothing else that is data."""
    if not os.path.isdir(path):
        return extension(path) in FORMATS and os.path.isfile(path)
    has_arrays = False
    with suppress(PermissionError), os.scandir(path) as entries:
        for entry in (entry for entry in entries if not entry.name.startswith(".")):
            if entry.is_dir() or extension(entry.name) not in (*FORMATS, *_PAPERS):
                return False
            has_arrays |= extension(entry.name) in FORMATS
    return has_arrays


class ArrayFiles(ArraySource):
    """Images or features from files, with the labels and columns that lie beside them.

    Each split has an array of its own, and `data` is the first. Rows are read as they are needed.
    """

    def __init__(self, path: str, image_column: str | None, class_column: str | None) -> None:
        self._arguments, self.location = (path, image_column, class_column), os.path.realpath(path)
        self.root = path if os.path.isdir(path) else os.path.dirname(path)
        self.notes: list[str] = []
        """What to warn of."""
        self._stamps: dict[str, Stamp] = {}
        self._arrays: dict[str, Stored] = {}
        with self._reading():
            if extension(path) == "npy" and path != self.root:
                class_column = class_column and class_column.removesuffix(".npy")
                own = self._list_with_labels_beside(path, class_column)
                image_column = image_column or own
            else:
                self._list(path)
            self._roles = find_roles(self._arrays, image_column, class_column)
            self._pieces = list(map(self._piece, self._roles.rows))
            self._starts = np.cumsum([0, *(piece.data.shape[0] for piece in self._pieces)])
            self.table = self._table()
        first = self._pieces[0]
        if len({(piece.data.shape[1:], piece.dtype) for piece in self._pieces}) > 1:
            rows = {name: self._arrays[name] for name in self._roles.rows}
            raise DataError(
                f"the rows of {listed(rows)} in {path} differ in shape or type: "
                "choose one with image_column"
            )
        self.data, self.dtype, self.holds_images = first.data, first.dtype, first.holds_images
        self.is_mapped = True
        self._account(path)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments, {"_stamps": self._stamps}

    def read(self, record: int | Ints) -> Any:
        records = np.atleast_1d(record)
        # Before, as a mapping of a file that has been cut would end the process.
        self._require_unchanged(int(records[0]))
        runs = np.split(records, records.searchsorted(self._starts[1:-1]))
        pieces = zip(self._pieces, runs, self._starts, strict=False)
        with self._reading():
            rows = [piece.read(run - start) for piece, run, start in pieces if len(run)]
        self._require_unchanged(int(records[0]))
        joined = np.concatenate(rows) if len(rows) > 1 else rows[0]
        return joined if np.ndim(record) else joined[0]

    def in_chunks(self) -> Iterator[tuple[Ints, NDArray[Any]]]:
        """All records, with their rows as `[records, values]` in the machine's byte order."""
        count, values = len(self.table), math.prod(self.data.shape[1:])
        size = max(1, _VALUES_AT_ONCE // values)
        for start in range(0, count, size):
            rows = self.read(records := np.arange(start, min(start + size, count)))
            yield (
                records,
                np.array(rows, rows.dtype.newbyteorder("="), order="C").reshape(-1, values),
            )

    def columns(self) -> ColumnReaders:
        return {name: partial(self._column, name) for name in self._roles.columns}

    def _column(self, name: str) -> Column:
        self._require_unchanged(0)
        with self._reading():
            return as_column(name, self._values(self._roles.columns[name]), self.table.keys)

    def _require_unchanged(self, record: int) -> None:
        for path, before in self._stamps.items():
            # `chmod` and `ln` change only that.
            if stamp_of(path)._replace(changed=before.changed) != before:
                raise ImageError(f"{path} has changed or gone since it was opened", record)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BackendError:
            raise
        except Exception as error:  # Each format's library raises many kinds.
            if not isinstance(error, OptionError):
                raise_if_passing(error, f"read {self._arguments[0]}")
            raise DataError(f"cannot read {self._arguments[0]}: {error}") from error

    def _list(self, path: str, prefix: str = "") -> None:
        if os.path.isdir(path):
            names = sorted(name for name in os.listdir(path) if not name.startswith("."))
            files = [name for name in names if extension(name) in FORMATS]
            if len(files) > _MOST_FILES:
                raise DataError(
                    f"it has over {_MOST_FILES} files of arrays. If each is one item, stack them "
                    "for Catalog.from_arrays, or read them in a data set for Catalog.from_dataset"
                )
            for name in files:
                self._list(os.path.join(path, name), os.path.splitext(name)[0])
            papers = (name for name in names if name not in files)
            if others := [n for n in papers if not n.lower().startswith(("readme", "licen"))]:
                self.notes.append(f"left out of {path}, as they hold no arrays: {some(others)}")
            return
        if extension(path) not in FORMATS:
            raise DataError(f"files of arrays end in {some(FORMATS, len(FORMATS))}")
        self._stamps[path] = stamp_of(path)
        for name, array in FORMATS[extension(path)](path):
            name = "/".join(filter(None, (prefix, name))) or "data"
            if self._arrays.setdefault(name, array) is not array:
                raise DataError(f"two files have an array {name!r}: open one of them")

    def _list_with_labels_beside(self, path: str, class_column: str | None) -> str:
        """A .npy file holds one array, so its labels are in another. Returns the array's name."""
        self._list(path, own := os.path.splitext(os.path.basename(path))[0])
        stems = (name[:-4] for name in sorted(os.listdir(self.root)) if name.endswith(".npy"))
        doubtful = []
        for other in stems:
            split, stem = split_and_stem(other)
            is_near = other != own and split == split_and_stem(own)[0] and other[:1] != "."
            is_usual = is_near and USUAL_LABELS.fullmatch(stem) and not stem.isdecimal()
            if (
                other == class_column
                or (is_near and stem == class_column)
                or (is_usual and not class_column)
            ):
                self._list(os.path.join(self.root, f"{other}.npy"), other)
            elif is_near and LIKE_LABELS.search(stem):
                doubtful.append(f"{other}.npy")
        if doubtful and len(self._arrays) == 1:
            self.notes.append(
                f"{path} gets one class: if one of {some(doubtful)} has its labels, "
                "pass that as class_column"
            )
        return own

    def _piece(self, name: str) -> ArraySource:
        try:
            return ArraySource(self._arrays[name].open(), None)
        except OptionError as error:
            raise DataError(f"{name!r}: {error} (Catalog.from_arrays takes such options)") from None

    def _values(self, names: list[str]) -> NDArray[Any]:
        def as_numpy(array: Any) -> Any:
            if isinstance(array, torch.Tensor):  # NumPy has no bfloat16.
                return (array.float() if array.dtype == torch.bfloat16 else array).numpy()
            return array[...]

        return np.concatenate([as_numpy(self._arrays[name].open()) for name in names])

    def _table(self) -> Table:
        roles, count, sizes = self._roles, int(self._starts[-1]), np.diff(self._starts)
        table = array_table(count)
        if roles.labels:
            is_labelled = np.repeat(list(map(bool, roles.labels)), sizes)
            classes, known = self._labels(list(filter(None, roles.labels)), int(is_labelled.sum()))
            if not is_labelled.all():
                classes = tuple(dict.fromkeys([*classes, _UNLABELLED]))
            labels = np.full(count, 0 if is_labelled.all() else classes.index(_UNLABELLED))
            labels[is_labelled] = known
            table = replace(table, classes=classes, labels=labels)
        if len(sizes) == 1 and "split" in roles.columns:
            names, splits = numbered("split", self._values(roles.columns.pop("split")), count)
            return replace(table, split_names=names, splits=splits)
        names, numbers = numbered("splits", roles.splits, len(sizes))
        pairs = zip(roles.splits, sizes.tolist(), strict=True)
        keys = tuple(f"{split}/{i}".lstrip("/") for split, size in pairs for i in range(size))
        return replace(table, keys=keys, split_names=names, splits=np.repeat(numbers, sizes))

    def _labels(self, arrays: list[str], count: int) -> tuple[tuple[str, ...], Ints]:
        values, advice = self._values(arrays).reshape(count, -1), "class_column chooses others"
        if values.shape[1] > 1:
            if not (((values == 0) | (values == 1)).all() and (values.sum(axis=1) == 1).all()):
                raise DataError(f"{arrays[0]!r} has several labels for an item: {advice}")
            values = values.argmax(axis=1)
        try:
            classes, labels = numbered(f"the labels {arrays[0]!r}", values.ravel(), count)
        except OptionError as error:
            raise DataError(f"{error}: {advice}") from None
        names = self._roles.class_names
        return (self._named(classes, names) if names else classes), labels

    def _named(self, numbers: tuple[str, ...], array: str) -> tuple[str, ...]:
        texts, order = numbered(array, self._values([array]), self._arrays[array].shape[0])
        names = {str(n): texts[at] for n, at in enumerate(order.tolist())} | {"-1": _UNLABELLED}
        if len(texts) == len(order) and names.keys() >= set(numbers):
            return tuple(names[number] for number in numbers)
        self._roles = self._roles._replace(class_names=None)
        return numbers

    def _account(self, path: str) -> None:
        roles = self._roles
        columns = (name for names in roles.columns.values() for name in names)
        used = {*roles.rows, *roles.labels, roles.class_names, *columns}
        used |= {"split"} if self.table.split_names != tuple(sorted(roles.splits)) else set()
        if unused := {name: array for name, array in self._arrays.items() if name not in used}:
            self.notes.append(
                f"left out of {path}, as they are no plain arrays with a value for each item of "
                f"{some(roles.rows)}: {listed(unused)}. image_column chooses other items"
            )
        if not roles.labels and roles.columns:
            self.notes.append(
                f"{path} gets one class, as none of {some(roles.columns)} is plainly its labels: "
                "pass class_column if one is"
            )
