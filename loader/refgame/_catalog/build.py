"""Builds the item table from placed images, and narrows it."""

import difflib
from collections.abc import Collection, Iterable

import numpy as np

from .._arrays import Flags
from .._errors import OptionError, some
from .layouts import Place
from .table import PHOTO, Table, composed


def build_table(placed: Iterable[tuple[str, Place]]) -> Table:
    keys: list[str] = []
    labels, instances, views = [], [], []
    label_of: dict[str, int] = {}
    first_item_of: dict[tuple[int, str], int] = {}
    for item, (key, (class_name, instance, view)) in enumerate(placed):
        label = label_of.setdefault(composed(class_name), len(label_of))
        keys.append(key)
        labels.append(label)
        views.append(view)
        if instance is not None:
            item = first_item_of.setdefault((label, composed(instance)), item)
        instances.append(item)
    classes = tuple(sorted(label_of))
    rank_of_label = np.argsort([label_of[name] for name in classes])
    return Table(
        keys=tuple(keys),
        classes=classes,
        labels=rank_of_label[np.array(labels, np.int64)],
        instances=np.unique(np.array(instances, np.int64), return_inverse=True)[1],
        views=np.array(views, np.uint8),
    )


def in_classes(table: Table, names: Collection[str]) -> Flags:
    label_of = {name: label for label, name in enumerate(table.classes)}
    if unknown := [name for name in names if composed(name) not in label_of]:
        raise OptionError(no_such_class(table, unknown))
    return np.isin(table.labels, [label_of[composed(name)] for name in names])


def no_such_class(table: Table, names: list[str]) -> str:
    close = difflib.get_close_matches(names[0], table.classes, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {some(table.classes)}."
    return f"the data set has no class {some(names)}. {hint}"


def first_of_each_class(table: Table, count: int) -> Flags:
    """Marks each class's first `count` photos, and the sketches of those."""
    photos = table.items("photo")
    photos = photos[np.argsort(table.labels[photos], kind="stable")]
    labels = table.labels[photos]
    kept = photos[np.arange(len(photos)) - np.searchsorted(labels, labels) < count]
    keep: Flags = np.isin(table.instances, table.instances[kept]) & (table.views != PHOTO)
    keep[kept] = True
    return keep


def without_photo(table: Table) -> Flags:
    return ~np.isin(table.instances, table.instances[table.items("photo")])
