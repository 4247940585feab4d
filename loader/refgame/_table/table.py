"""The item table: plain data, with one entry for each image."""

import posixpath
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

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


@dataclass(frozen=True, eq=False)
class Table:
    """Item `i` is `keys[i]`: a view of one instance, which belongs to one class and one split."""

    keys: Sequence[str]
    classes: tuple[str, ...]
    split_names: tuple[str, ...]
    """`("",)` if the data set names no splits."""
    labels: Ints
    instances: Ints
    views: Bytes
    splits: Ints
    records: Ints
    """Each item's number in the whole data set, which stays the same in any selection."""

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

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tables that give the same games. Saved states rely on its formula."""
        keys = composed("\0".join(self.keys))
        try:
            digest = xxhash.xxh3_64(keys.encode(errors="surrogateescape"))
        except UnicodeEncodeError:  # A lone surrogate that stands for no byte of a file's name.
            digest = xxhash.xxh3_64(keys.encode(errors="surrogatepass"))
        for column in (self.labels, self.instances, self.views):
            digest.update(column.astype("<i8").tobytes())
        return digest.hexdigest()

    def items(self, view: View) -> Ints:
        return np.flatnonzero(self.views == VIEWS.index(view))

    def select(self, keep: Flags) -> "Table":
        """The marked items in their order, with classes, splits and instances numbered anew."""
        if keep.all():
            return self
        items = np.flatnonzero(keep)
        classes, labels = np.unique(self.labels[items], return_inverse=True)
        split_names, splits = np.unique(self.splits[items], return_inverse=True)
        return Table(
            keys=_pick(self.keys, items),
            classes=_pick(self.classes, classes),
            split_names=_pick(self.split_names, split_names),
            labels=labels,
            instances=np.unique(self.instances[items], return_inverse=True)[1],
            views=self.views[items],
            splits=splits,
            records=self.records[items],
        )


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
