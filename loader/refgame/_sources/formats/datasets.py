"""A source that is a data set object, or several.

An item's version is its file's where that is known, and otherwise a hash of its image. A data set
that draws from the global generators but gives the same images gets a warning, and each of its
items is then read twice.
"""

import os
import pickle
import random
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import xxhash
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset

from ..._arrays import Ints
from ..._errors import OptionError, warn
from ..._runtime.faults import passing_faults
from ..._runtime.stamps import Version
from ..._table.column_types import column_of_values
from ..._table.column_values import as_column
from ..._table.columns import Column, ColumnReaders
from ..._table.table import Table
from ..roles import Field, table_of
from ..sheets import joined
from ..source import ImageSource
from .dataset_libraries import FolderPart, part_of
from .dataset_parts import Part, Wanted
from .pictures import contents

# How often the samples are read again before we trust that a data set is not random. Even a
# transform that acts only half of the time is then nearly always caught.
_REREADS = 2
_REREADS_AFTER_A_DRAW = 10
_ADVICE = "take out its random transform, and give Pixels an Augment in its place"


class DatasetSource(ImageSource):
    """The items of a data set object, as image files. A mapping of several gives splits.

    `Subset` and `ConcatDataset` are taken apart into `Part`s, since only the data sets inside
    know their labels and class names.
    """

    layout = "dataset"

    def __init__(self, dataset: Any, wanted: Wanted, name: str | None, skips_bad: bool) -> None:
        is_splits = isinstance(dataset, Mapping) and all(isinstance(key, str) for key in dataset)
        by_split = dataset if is_splits else {"": dataset}
        self._parts: list[Part] = []
        self._drawing: list[Part] = []
        """The parts that draw from the global random generators."""
        digests = []
        splits: list[str] = []  # These two have a value for each item of each part.
        places: list[int] = []
        with _generators_kept():
            for split, whole in by_split.items():
                _require_indexing(whole)
                everything = np.arange(len(whole))
                for leaf, indices, own_places in _leaves(whole, everything, everything):
                    part = part_of(leaf, indices, wanted, skips_bad)
                    digest, has_drawn = _steady_digest(part)
                    digests.append(digest)
                    if has_drawn:
                        self._drawing.append(part)
                    part.require_contrast()
                    part.find_labels()
                    self._parts.append(part)
                    splits += [split] * len(part)
                    places += own_places.tolist()
        if not self._parts:
            raise OptionError("the data set has no items")
        self._starts = [0, *accumulate(map(len, self._parts))]
        split_numbers = {split: number for number, split in enumerate(by_split)}
        self._order = np.lexsort((places, [split_numbers[split] for split in splits]))
        """Each record's place among the items of all parts, which a `Subset` may have mixed."""
        self._columns: list[str] = []
        self.table = self._table(splits, places)
        self.location = self._location(name, digests, callable(wanted.image))

    def read(self, record: int) -> bytes:
        part, at = self._find(record)
        file = part.read(at)
        # The few items that were tried at the start may have missed a transform that seldom acts.
        if part in self._drawing and part.draw(at)[0] != file:
            raise _random_item(part, at)
        return contents(file)

    def version(self, record: int) -> Version | None:
        if not self.location:
            return None
        part, at = self._find(record)
        # A bad item is reported when it is read.
        with suppress(OSError), passing_faults(f"read {part.describe(at)}"):
            return part.version(at, self._order.item(record))
        return None

    def describe(self, record: int) -> str:
        part, at = self._find(record)
        return part.describe(at)

    def columns(self) -> ColumnReaders:
        return {name: partial(self._column, name) for name in self._columns}

    def _column(self, name: str) -> Column:
        values = self._values(name)
        if hasattr(values[0], "__array__"):
            return as_column(name, values, self.table.keys)
        return column_of_values(name, values)

    def _values(self, name: str) -> list[Any]:
        with _generators_kept():
            return self._in_order([one for part in self._parts for one in part.field(name).read()])

    def _in_order(self, values: list[Any]) -> list[Any]:
        return [values[at] for at in self._order.tolist()]

    def _find(self, record: int) -> tuple[Part, int]:
        place = self._order.item(record)
        number = bisect_right(self._starts, place) - 1
        return self._parts[number], place - self._starts[number]

    def _table(self, splits: list[str], places: list[int]) -> Table:
        keys = [key for part in self._parts for key in part.keys() or ()]
        if len(keys) < len(places) or len(set(zip(splits, keys, strict=True))) < len(keys):
            keys = list(map(str, places))
            self.keys_are_positions = True
        keys = [f"{split}/{key}" if split else key for split, key in zip(splits, keys, strict=True)]

        def of_all(field: Field) -> Field:
            return field._replace(read=partial(self._values, field.name), is_costly=True)

        # Only what all parts have can be a column or have a role. Labels may lack, though.
        owned = [
            {*p.roles.columns, *(f.name for f in p.roles.fields.values())} for p in self._parts
        ]
        shared = set.intersection(*owned)
        roles = next((p for p in self._parts if p.label is not None), self._parts[0]).roles
        columns = {name: of_all(field) for name, field in roles.columns.items() if name in shared}
        fields = {role: of_all(one) for role, one in roles.fields.items() if one.name in shared}
        if any(splits) and "split" in fields:  # The user's own mapping wins.
            column = fields.pop("split")
            columns[column.name] = column
        if "class" in roles.fields:
            labels = _joined_labels(roles.fields["class"].name, self._parts)
            fields["class"] = labels._replace(read=partial(self._in_order, labels.read()))
        self._columns = list(columns)
        roles = replace(roles, fields=fields, columns=columns)
        own_splits = self._in_order(splits) if any(splits) else None
        return table_of(self._in_order(keys), roles, splits=own_splits, place=self.describe)

    def _location(self, name: str | None, digests: list[str], is_computed: bool) -> str:
        """Tells data sets apart by what their items' versions do not cover."""
        identities = dict.fromkeys(part.identity for part in self._parts)
        if not name and (is_computed or "" in identities):
            return ""
        title = f"data set {name or ', '.join(identities)}"
        if all(isinstance(part, FolderPart) for part in self._parts):
            return title  # Each file has its own version.
        digest = xxhash.xxh3_64(ascii(identities).encode())
        for part, samples in zip(self._parts, digests, strict=True):
            field = None if is_computed else part.image
            transform = samples if part.hides_a_transform else None
            digest.update(ascii((transform, field, len(part.dataset), part.labels)).encode())
            digest.update(part.indices.tobytes())
        return f"{title} ({digest.hexdigest()})"


def _require_indexing(dataset: Any) -> None:
    kind = type(dataset).__name__
    if isinstance(dataset, str | os.PathLike):
        raise OptionError(f"from_dataset takes an object; for the path {dataset}, use Catalog.open")
    if isinstance(dataset, DataLoader):
        raise OptionError("from_dataset takes no DataLoader: pass its .dataset")
    can_index = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not can_index:
        raise OptionError(
            f"games read items in any order, so a data set needs len and indexing, which this "
            f"{kind} lacks. Load it without streaming=True, give its files or shards to "
            "Catalog.open, or pass list(dataset) if that fits in memory"
        )


def _leaves(dataset: Any, indices: Ints, places: Ints) -> Iterator[tuple[Any, Ints, Ints]]:
    """Each innermost data set, its items among `indices`, and their places in the outermost."""
    if not len(indices):
        return
    indexing = type(dataset).__getitem__
    if indexing is Subset.__getitem__:
        inner = np.asarray(dataset.indices)[indices]
        count = len(dataset.dataset)
        if inner.dtype.kind not in "iu" or inner.min() < -count or inner.max() >= count:
            raise OptionError(f"a Subset's indices must be whole numbers below {count}")
        yield from _leaves(dataset.dataset, inner.astype(np.int64) % count, places)
    elif indexing is ConcatDataset.__getitem__:
        ends = dataset.cumulative_sizes
        for inner, start, end in zip(dataset.datasets, [0, *ends], ends, strict=False):
            own = (indices >= start) & (indices < end)
            yield from _leaves(inner, indices[own] - start, places[own])
    else:
        yield dataset, indices, places


def _joined_labels(name: str, parts: Sequence[Part]) -> Field:
    numbered = [p for p in parts if any(isinstance(n, int) and n != -1 for n in p.labels)]
    if any(part.class_names != numbered[0].class_names for part in numbered):
        if all(set(part.labels) <= {None, -1, *part.class_names} for part in numbered):
            warn("the data sets list different classes, so they are joined by name, not by number")
        else:
            warn("classes go by their numbers, as only some of the data sets name them")
            numbered = []
    fields = [
        Field(name, part.labels.copy, class_names=part.class_names if part in numbered else None)
        for part in parts
    ]
    return joined(name, fields, list(map(len, parts)))


def _steady_digest(part: Part) -> tuple[str, bool]:
    """A digest of some items, which must not vary, and whether reading them drew random numbers."""
    with _generators_kept() as has_drawn:
        first = _digests(part)
        for _ in range(_REREADS_AFTER_A_DRAW if has_drawn() else _REREADS):
            changed = [at for at, now in _digests(part).items() if first.get(at, now) != now]
            if changed:
                raise _random_item(part, changed[0])
        if has_drawn():
            warn(
                f"{part.title} draws random numbers, and each item's first draw is kept for good. "
                f"If they change its images, {_ADVICE}"
            )
        return xxhash.xxh3_64_hexdigest(repr(first).encode()), has_drawn()


def _random_item(part: Part, at: int) -> OptionError:
    return OptionError(
        f"{part.describe(at)} differs each time that it is read, and its first random draw would "
        f"be kept for good: {_ADVICE}"
    )


@contextmanager
def _generators_kept() -> Iterator[Callable[[], bool]]:
    """Puts the global generators back afterwards. Gives a test of whether any has moved."""

    def states() -> bytes:
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().numpy())
        )

    before = states()
    try:
        yield lambda: states() != before
    finally:
        python_state, numpy_state, torch_state = pickle.loads(before)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch.from_numpy(torch_state))


def _digests(part: Part) -> dict[int, object]:
    found: dict[int, object] = {}
    for at in part.samples():
        with suppress(OSError), passing_faults(f"read {part.describe(at)}"):
            file, label = part.draw(at)
            found[at] = xxhash.xxh3_64_intdigest(contents(file)), label
    return found
