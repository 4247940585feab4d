"""The item table: plain data, with one entry for each image."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .._arrays import Bytes, Flags, Ints

View = Literal["photo", "sketch"]
VIEWS: tuple[View, ...] = ("photo", "sketch")
PHOTO, SKETCH = range(2)


def composed(name: str) -> str:
    """One spelling for accents, which file systems and editors store in two."""
    return unicodedata.normalize("NFC", name)


@dataclass(frozen=True, eq=False)
class Table:
    """Item `i` is `keys[i]`: a view of one instance, which belongs to one class."""

    keys: Sequence[str]
    classes: tuple[str, ...]
    labels: Ints
    instances: Ints
    views: Bytes

    def __post_init__(self) -> None:
        for column in (self.labels, self.instances, self.views):
            column.flags.writeable = False

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def instance_count(self) -> int:
        return int(self.instances.max()) + 1

    def items(self, view: View) -> Ints:
        return np.flatnonzero(self.views == VIEWS.index(view))

    def select(self, keep: Flags) -> "Table":
        """The marked items in their order, with classes and instances numbered anew."""
        if keep.all():
            return self
        items = np.flatnonzero(keep)
        classes, labels = np.unique(self.labels[items], return_inverse=True)
        _, instances = np.unique(self.instances[items], return_inverse=True)
        return Table(
            keys=tuple(self.keys[item] for item in items.tolist()),
            classes=tuple(self.classes[label] for label in classes.tolist()),
            labels=labels,
            instances=instances,
            views=self.views[items],
        )
