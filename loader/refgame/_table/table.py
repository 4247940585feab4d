"""The item table: plain data, with one entry for each image."""

import posixpath
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import xxhash

from .._arrays import Bytes, Flags, Ints
from .._runtime.locks import cached_property

View = Literal["photo", "sketch"]
VIEWS: tuple[View, ...] = ("photo", "sketch")
PHOTO, SKETCH = range(2)
NAMES = ("keys", "classes", "split_names")
"""A table's lists of names."""
COLUMNS = ("labels", "instances", "views", "splits", "records")
"""A table's arrays, each with an entry for each item."""


def composed(name: str) -> str:
    """One spelling for accents, which file systems and editors store in two."""
    return unicodedata.normalize("NFC", name)


class HoldOut(NamedTuple):
    """A split that a service's operator has named. Unlike a data set's own, these may overlap."""

    has_record: Flags
    classes: frozenset[str]


@dataclass(frozen=True, eq=False)
class Table:
    """Item `i` is `keys[i]`: a view of one instance, which belongs to one class and one split."""

    keys: Sequence[str]
    classes: tuple[str, ...]
    """In a part of a data set, some may have no items."""
    split_names: tuple[str, ...]
    """`("",)` if the data set names no splits."""
    labels: Ints
    instances: Ints
    views: Bytes
    splits: Ints
    records: Ints
    """Each item's number in the whole data set, which stays the same in any selection."""
    hold_outs: Mapping[str, HoldOut] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in COLUMNS:
            getattr(self, name).flags.writeable = False

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def instance_count(self) -> int:
        return int(self.instances.max()) + 1

    def instance_labels(self) -> Ints:
        """The class of each instance."""
        labels = np.zeros(self.instance_count, np.int64)
        labels[self.instances] = self.labels
        return labels

    def instance_keys(self) -> list[str]:
        """A key for each instance: the lowest of its photos', or without any, of its sketches'."""
        lowest: dict[int, tuple[int, str]] = {}
        items = zip(self.views.tolist(), map(composed, self.keys), strict=True)
        for instance, item in zip(self.instances.tolist(), items, strict=True):
            lowest[instance] = min(item, lowest.get(instance, item))
        return [lowest[instance][1] for instance in range(len(lowest))]

    @cached_property
    def classes_with_items(self) -> tuple[str, ...]:
        return _pick(self.classes, np.unique(self.labels))

    @cached_property
    def mixed_splits(self) -> tuple[str, ...]:
        """The splits that its items are spread over, or none if one split holds them all."""
        shares = {name: part.has_record[self.records] for name, part in self.hold_outs.items()}
        if any(share.all() for share in shares.values()):
            return ()
        if len(self.split_names) > 1:
            return self.split_names
        if self.split_names != ("",):
            return ()
        return tuple(name for name, share in shares.items() if share.any())

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tables that give the same games. Saved states rely on its formula."""
        keys = composed("\0".join(self.keys))
        try:
            digest = xxhash.xxh3_64(keys.encode(errors="surrogateescape"))
        except UnicodeEncodeError:  # A lone surrogate that stands for no byte of a file's name.
            digest = xxhash.xxh3_64(keys.encode(errors="surrogatepass"))
        labels = np.unique(self.labels, return_inverse=True)[1]  # Empty classes change no game.
        for column in (labels, self.instances, self.views):
            digest.update(column.astype("<i8").tobytes())
        return digest.hexdigest()

    def items(self, view: View) -> Ints:
        return np.flatnonzero(self.views == VIEWS.index(view))

    def select(self, keep: Flags) -> "Table":
        """The marked items in their order, with instances numbered anew. Classes keep theirs."""
        if keep.all():
            return self
        items = np.flatnonzero(keep)
        split_names, splits = np.unique(self.splits[items], return_inverse=True)
        return replace(
            self,
            keys=_pick(self.keys, items),
            split_names=_pick(self.split_names, split_names),
            labels=self.labels[items],
            instances=np.unique(self.instances[items], return_inverse=True)[1],
            views=self.views[items],
            splits=splits,
            records=self.records[items],
        )

    def of_classes(self, names: Collection[str]) -> "Table":
        """These classes alone, numbered anew in this table's order, with their items."""
        wanted = set(names)
        is_kept = np.array([name in wanted for name in self.classes])
        if is_kept.all():
            return self
        part = self.select(is_kept[self.labels])
        classes = _pick(self.classes, np.flatnonzero(is_kept))
        new_labels = np.cumsum(is_kept) - 1
        return replace(part, classes=classes, labels=new_labels[part.labels])

    def as_one_split(self, name: str) -> "Table":
        return replace(self, split_names=(name,), splits=np.zeros_like(self.splits), hold_outs={})

    def named_splits(self) -> dict[str, "Table"]:
        """The data set's own splits, and then those of its `hold_outs` that have items here."""
        own = enumerate(self.split_names)
        parts = {name: self.select(self.splits == number) for number, name in own if name}
        for name, hold_out in self.hold_outs.items():
            keep = hold_out.has_record[self.records]
            if keep.any():
                parts[name] = self.select(keep).of_classes(hold_out.classes)
        return parts


class KeyIndex:
    """Finds items by their keys, as people write them."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._exact = {key: item for item, key in enumerate(keys)}

    def find(self, name: str) -> int | None:
        """Forgives padding, backslashes, a leading `./` or `/`, and either form of accents."""
        if name in self._exact:
            return self._exact[name]
        path = posixpath.normpath(name.strip().replace("\\", "/")).lstrip("/")
        if path in self._exact:
            return self._exact[path]
        return self._by_composed_key.get(composed(path))

    @cached_property
    def _by_composed_key(self) -> dict[str, int | None]:
        """Two files that differ only in the form of an accent must be named exactly."""
        items: dict[str, int | None] = {}
        for item, key in enumerate(map(composed, self._keys)):
            items[key] = None if key in items else item
        return items


def _pick(names: Sequence[str], numbers: Ints) -> tuple[str, ...]:
    return tuple(names[number] for number in numbers.tolist())
