"""Builds the item table from each image's key and its place in the data set."""

import re
from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._arrays import Ints
from .table import Table, composed

ONLY_CLASS = "all"
"""The class of every item, in a data set that has none."""
UNLABELLED = "unlabelled"
"""The class of items without one, where others have one."""
SPLIT_NAME = re.compile(
    r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval)[-_]?(set|data)?(20\d\d)?", re.IGNORECASE
)
_MOST_DIGITS = 4300  # `int` refuses more.


class Place(NamedTuple):
    """Where an image belongs. Without an instance's name, it is an instance of its own."""

    class_name: str
    instance: str | None
    view: int
    split: str = ""


def build_table(placed: Iterable[tuple[str, Place]]) -> Table:
    """Items keep their order. Classes are sorted by name."""
    keys: list[str] = []
    # For millions of items, arrays take a fraction of the memory of lists.
    labels = array("q")
    instances = array("q")
    splits = array("q")
    views = array("B")
    label_of: dict[str, int] = {}
    split_of: dict[str, int] = {}
    first_item_of: dict[str, int] = {}
    for item, (key, (class_name, instance, view, split_name)) in enumerate(placed):
        label = label_of.setdefault(composed(class_name), len(label_of))
        split = split_of.setdefault(split_name, len(split_of))
        first_item = item  # It stands for the instance, until those are numbered below.
        if instance is not None:
            first_item = first_item_of.setdefault(f"{split} {label} {composed(instance)}", item)
        keys.append(key)
        labels.append(label)
        instances.append(first_item)
        splits.append(split)
        views.append(view)
    classes = sorted(label_of)
    split_names = sorted(split_of)
    return Table(
        keys=tuple(keys),
        classes=tuple(classes),
        split_names=tuple(split_names),
        labels=_renumber(labels, [label_of[name] for name in classes]),
        instances=np.unique(np.array(instances), return_inverse=True)[1],
        views=np.array(views, np.uint8),
        splits=_renumber(splits, [split_of[name] for name in split_names]),
        records=np.arange(len(keys)),
    )


def numbers_first(name: str) -> tuple[float, str]:
    """Orders numbered classes by value, so that classes 0 to n keep their numbers."""
    is_number = name.removeprefix("-").isdecimal() and len(name) <= _MOST_DIGITS
    return (int(name) if is_number else float("inf"), name)


def _renumber(numbers: "array[int]", old_in_new_order: list[int]) -> Ints:
    return np.argsort(old_in_new_order)[np.array(numbers, np.int64)]
