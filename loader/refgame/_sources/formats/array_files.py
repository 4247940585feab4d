"""Files of arrays, which hold images or features with their labels."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from ..._arrays import Ints
from ..._errors import BackendError, DataError, ImageError, OptionError, some
from ..._rows.disk_cache.folder import CacheFolder
from ..._runtime.faults import raise_if_passing
from ..._runtime.stamps import Stamp, Version, file_version, stamp_of
from ..._table.build import SPLIT_NAME, UNLABELLED
from ..._table.column_values import as_column
from ..._table.columns import Column, ColumnReaders
from ..._table.table import Table
from ..array_table import array_table, numbered
from ..arrays import ArraySource
from ..source import Pinned
from ..storage.tree import LocalTree
from ..storage.walk import extension
from .array_readers import READERS, Stored

_MOST_FILES = 100
_VALUES_AT_ONCE = 4 << 20
_PAPERWORK_EXTENSIONS = ("md", "txt", "json", "py", "yaml", "")
# `0` and `1` are the places in a saved tuple.
_USUAL_ROWS = re.compile(r"(image|img|feature|feat|embedding)s?|x|data|0", re.IGNORECASE)
_USUAL_LABELS = re.compile(r"(label|target)s?|class(es)?|category|cls|y|1", re.IGNORECASE)
_LIKE_LABELS = re.compile("class|label|categor", re.IGNORECASE)
_CLASS_NAMES = re.compile(r"classes|categories|(class|label|target)_?names", re.IGNORECASE)


def holds_arrays(path: str) -> bool:
    """Whether it is a file of arrays, or a folder with such files and nothing else that is data."""
    if not os.path.isdir(path):
        return extension(path) in READERS and os.path.isfile(path)
    has_arrays = False
    with suppress(PermissionError), os.scandir(path) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir() or extension(entry.name) not in (*READERS, *_PAPERWORK_EXTENSIONS):
                return False
            has_arrays |= extension(entry.name) in READERS
    return has_arrays


class ArrayFiles(ArraySource):
    """Images or features from files, with the labels and columns that lie beside them.

    Each split has an array of its own, and `data` is the first. Rows are read as they are needed.
    """

    def __init__(self, path: str, image_column: str | None, class_column: str | None) -> None:
        self._arguments = (path, image_column, class_column)
        self.location = os.path.realpath(path)
        self.root = path if os.path.isdir(path) else os.path.dirname(path)
        self.notes: list[str] = []
        """What to warn of."""
        self._stamps: dict[str, Stamp] = {}
        self._versions: list[Version | None] = []
        self._arrays: dict[str, Stored] = {}
        with self._reading():
            if extension(path) == "npy" and path != self.root:
                class_column = class_column and class_column.removesuffix(".npy")
                own = self._list_with_labels_beside(path, class_column)
                image_column = image_column or own
            else:
                self._list(path)
            self._roles = _find_roles(self._arrays, image_column, class_column)
            self._pieces = list(map(self._piece, self._roles.rows))
            self._starts = np.cumsum([0, *(piece.data.shape[0] for piece in self._pieces)])
            self.table = self._table()
        first = self._pieces[0]
        if len({(piece.data.shape[1:], piece.dtype) for piece in self._pieces}) > 1:
            rows = {name: self._arrays[name] for name in self._roles.rows}
            raise DataError(
                f"the rows of {_listed(rows)} in {path} differ in shape or type: "
                "choose one with image_column"
            )
        self.data = first.data
        self.dtype = first.dtype
        self.holds_images = first.holds_images
        self.has_two_levels = first.has_two_levels
        self.vectors = first.vectors
        self.is_mapped = True
        self._has_rows_elsewhere = any(self._arrays[name].is_elsewhere for name in self._roles.rows)
        self._account(path)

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
        return Version("\0".join([*files, *self._roles.rows, str(record)]))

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
        return {name: partial(self._column, name) for name in self._roles.columns}

    def _column(self, name: str) -> Column:
        self._require_unchanged(0)
        with self._reading():
            return as_column(name, self._values(self._roles.columns[name]), self.table.keys)

    def _require_unchanged(self, record: int) -> None:
        for path, before in self._stamps.items():
            # `chmod` and `ln` move the time of the last change, but leave the data alone.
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
            self._list_folder(path)
            return
        if extension(path) not in READERS:
            raise DataError(f"files of arrays end in {some(READERS, len(READERS))}")
        self._stamps[path] = stamp_of(path)
        self._versions.append(file_version(os.path.realpath(path), self._stamps[path]))
        for name, array in READERS[extension(path)](path):
            name = "/".join(filter(None, (prefix, name))) or "data"
            if name in self._arrays:
                raise DataError(f"two files have an array {name!r}: open one of them")
            self._arrays[name] = array

    def _list_folder(self, path: str) -> None:
        names = sorted(name for name in os.listdir(path) if not name.startswith("."))
        files = [name for name in names if extension(name) in READERS]
        if len(files) > _MOST_FILES:
            raise DataError(
                f"it has over {_MOST_FILES} files of arrays. If each is one item, stack them "
                "for Catalog.from_arrays, or read them in a data set for Catalog.from_dataset"
            )
        for name in files:
            self._list(os.path.join(path, name), os.path.splitext(name)[0])
        others = [name for name in names if name not in files]
        others = [name for name in others if not name.lower().startswith(("readme", "licen"))]
        if others:
            self.notes.append(f"left out of {path}, as they hold no arrays: {some(others)}")

    def _list_with_labels_beside(self, path: str, class_column: str | None) -> str:
        """A .npy file holds one array, so its labels are in another. Returns the array's name."""
        own = os.path.splitext(os.path.basename(path))[0]
        own_split, _ = _split_and_stem(own)
        self._list(path, own)
        doubtful = []
        for file in sorted(os.listdir(self.root)):
            if not file.endswith(".npy"):
                continue
            other = file.removesuffix(".npy")
            split, stem = _split_and_stem(other)
            is_near = other != own and split == own_split and not other.startswith(".")
            if class_column:
                is_labels = other == class_column or (is_near and stem == class_column)
            else:
                is_labels = is_near and bool(_USUAL_LABELS.fullmatch(stem)) and not stem.isdecimal()
            if is_labels:
                self._list(os.path.join(self.root, file), other)
            elif is_near and _LIKE_LABELS.search(stem):
                doubtful.append(file)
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
        return np.concatenate([_as_numpy(self._arrays[name].open()) for name in names])

    def _table(self) -> Table:
        roles = self._roles
        sizes = np.diff(self._starts)
        count = int(sizes.sum())
        table = array_table(count)
        if roles.labels:
            is_labelled = np.repeat(list(map(bool, roles.labels)), sizes)
            classes, known = self._labels(list(filter(None, roles.labels)), int(is_labelled.sum()))
            labels = np.zeros(count, np.int64)
            labels[is_labelled] = known
            if not is_labelled.all():
                classes = tuple(dict.fromkeys([*classes, UNLABELLED]))
                labels[~is_labelled] = classes.index(UNLABELLED)
            table = replace(table, classes=classes, labels=labels)
        if len(sizes) == 1 and "split" in roles.columns:
            names, splits = numbered("split", self._values(roles.columns.pop("split")), count)
            return replace(table, split_names=names, splits=splits)
        names, numbers = numbered("splits", roles.splits, len(sizes))
        pairs = zip(roles.splits, sizes.tolist(), strict=True)
        keys = tuple(f"{split}/{i}".lstrip("/") for split, size in pairs for i in range(size))
        return replace(table, keys=keys, split_names=names, splits=np.repeat(numbers, sizes))

    def _labels(self, arrays: list[str], count: int) -> tuple[tuple[str, ...], Ints]:
        values = self._values(arrays).reshape(count, -1)
        advice = "class_column chooses others"
        if values.shape[1] > 1:
            is_one_hot = ((values == 0) | (values == 1)).all() and (values.sum(axis=1) == 1).all()
            if not is_one_hot:
                raise DataError(f"{arrays[0]!r} has several labels for an item: {advice}")
            values = values.argmax(axis=1)
        try:
            classes, labels = numbered(f"the labels {arrays[0]!r}", values.ravel(), count)
        except OptionError as error:
            raise DataError(f"{error}: {advice}") from None
        if self._roles.class_names:
            classes = self._named(classes, self._roles.class_names)
        return classes, labels

    def _named(self, numbers: tuple[str, ...], array: str) -> tuple[str, ...]:
        """The classes by the names in `array`, if it has a different one for each number."""
        texts, order = numbered(array, self._values([array]), self._arrays[array].shape[0])
        names = {str(n): texts[at] for n, at in enumerate(order.tolist())} | {"-1": UNLABELLED}
        if len(texts) == len(order) and names.keys() >= set(numbers):
            return tuple(names[number] for number in numbers)
        self._roles = self._roles._replace(class_names=None)
        return numbers

    def _account(self, path: str) -> None:
        roles = self._roles
        columns = (name for names in roles.columns.values() for name in names)
        used = {*roles.rows, *roles.labels, roles.class_names, *columns}
        if self.table.split_names != tuple(sorted(roles.splits)):
            used.add("split")
        unused = {name: array for name, array in self._arrays.items() if name not in used}
        if unused:
            self.notes.append(
                f"left out of {path}, as they are no plain arrays with a value for each item of "
                f"{some(roles.rows)}: {_listed(unused)}. image_column chooses other items"
            )
        if not roles.labels and roles.columns:
            self.notes.append(
                f"{path} gets one class, as none of {some(roles.columns)} is plainly its labels: "
                "pass class_column if one is"
            )


def _as_numpy(array: Any) -> Any:
    if not isinstance(array, torch.Tensor):
        return array[...]
    if array.is_floating_point() and array.itemsize < 4 and array.dtype != torch.float16:
        array = array.float()  # NumPy has no bfloat16 or float8.
    return array.numpy()


class _Roles(NamedTuple):
    """Which arrays are the rows, the labels and the columns. A list has one for each split."""

    splits: list[str]
    rows: list[str]
    labels: list[str]
    """Empty if there are none, and `""` for a split without any."""
    class_names: str | None
    columns: dict[str, list[str]]


def _find_roles(
    arrays: Mapping[str, Stored], image_column: str | None, class_column: str | None
) -> _Roles:
    """Goes by families: `x_train`, `train_x` and `train/x` are all the split `train` of `x`."""
    families: dict[str, dict[str, str]] = {}
    for name in arrays:
        split, stem = _split_and_stem(name)
        family = families.setdefault(stem, {})
        if split in family:
            families[name] = {"": name}
        else:
            family[split] = name
    rows = _find_rows(arrays, families, image_column, class_column)
    if list(rows) == [""]:  # Without splits, a name such as `is_train` is just a column's.
        families = {name: {"": name} for name in arrays}

    def fits(name: str, split: str) -> bool:
        return name != rows[split] and arrays[name].shape[:1] == arrays[rows[split]].shape[:1]

    # A test split often comes without its labels, so those may lack a split. Columns may not.
    fitting = {}
    for stem, family in families.items():
        shared = family.keys() & rows.keys()
        if shared and all(fits(family[split], split) for split in shared):
            fitting[stem] = [family.get(split, "") for split in rows]
    chosen = _find_labels(arrays, fitting, class_column)
    labels = fitting.pop(chosen, [])
    columns = {stem: names for stem, names in fitting.items() if all(names)}

    taken = set(labels).union(*columns.values())
    texts = [name for name, one in arrays.items() if len(one.shape) == 1 and not one.is_numbers]
    lists = [n for n in texts if n not in taken and _CLASS_NAMES.fullmatch(_last_word(n))]
    class_names = lists[0] if labels and len(lists) == 1 else None
    return _Roles(list(rows), list(rows.values()), labels, class_names, columns)


def _split_and_stem(name: str) -> tuple[str, str]:
    pieces = re.split(r"([/._-])", name)
    for at, word in enumerate(pieces):
        if SPLIT_NAME.fullmatch(word):
            rest = pieces[: at - 1] + pieces[at + 1 :] if at else pieces[2:]
            return word, "".join(rest) or "data"
    return "", name


def _last_word(name: str) -> str:
    return name.rpartition("/")[2]


def _listed(arrays: Mapping[str, Stored]) -> str:
    return some([f"{name} {list(array.shape)}" for name, array in arrays.items()], 10) or "nothing"


def _find_rows(
    arrays: Mapping[str, Stored],
    families: Mapping[str, dict[str, str]],
    wanted: str | None,
    class_column: str | None,
) -> dict[str, str]:
    """The array of rows in each split."""
    if wanted is not None:
        if wanted in arrays:
            return {_split_and_stem(wanted)[0]: wanted}
        if wanted not in families:
            raise DataError(f"image_column={wanted!r} is none of its arrays: {_listed(arrays)}")
        return families[wanted]
    tables = [
        stem
        for stem, own in families.items()
        if all(arrays[name].is_numbers and len(arrays[name].shape) > 1 for name in own.values())
    ]
    others = (stem for stem in tables if stem != class_column and not _LIKE_LABELS.search(stem))
    tables = [stem for stem in others if not _USUAL_LABELS.fullmatch(_last_word(stem))] or tables
    choices = [stem for stem in tables if _USUAL_ROWS.fullmatch(_last_word(stem))] or tables
    if len(choices) > 1:
        raise DataError(f"choose among {some(choices)} with image_column")
    if not choices:
        raise DataError(
            f"it has no plain array of numbers with a row for each item, only {_listed(arrays)}. "
            "Load it yourself, and use Catalog.from_arrays or Catalog.from_dataset"
        )
    return families[choices[0]]


def _find_labels(
    arrays: Mapping[str, Stored], columns: Mapping[str, list[str]], wanted: str | None
) -> str:
    if wanted is not None:
        for stem, names in columns.items():
            if wanted in (stem, *names):
                return stem
        raise DataError(
            f"class_column={wanted!r} is no array with a value for each item: {_listed(arrays)}"
        )
    # `max` passes over the `""` of a split that lacks the array.
    single = [stem for stem, own in columns.items() if arrays[max(own)].shape[1:] in ((), (1,))]
    choices = [stem for stem in single if _USUAL_LABELS.fullmatch(_last_word(stem))]
    choices = choices or [stem for stem in single if _LIKE_LABELS.search(_last_word(stem))]
    if len(choices) > 1:
        raise DataError(f"choose among {some(choices)} with class_column")
    return choices[0] if choices else ""
