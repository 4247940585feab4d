"""Notices labels and splits that may not be what the user means, in any format."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from .._errors import some
from .._table.table import Table
from .account import Account
from .conventions import is_like_a_class, splits_of


def doubt_unused_labels(names: Iterable[str], where: str, account: Account) -> None:
    """For the columns or fields of a data set in which none has given the classes."""
    likely = list(filter(is_like_a_class, names))
    if likely:
        account.doubt(
            f"{where}: classes were not read from {some(likely)}, which may hold them: "
            "name one with class_column, or pass class_column=False"
        )


def doubt_shard_names(root: str, shards: Sequence[str], layout: str, account: Account) -> None:
    """Of shards that are in no split, or in several configurations."""
    splits = splits_of(root, shards)
    if any(splits) and not all(splits):
        outside = [shard for shard, split in zip(shards, splits, strict=True) if not split]
        account.doubt(
            f"{some(outside)} in {root} are in no split, though other shards are: open them by "
            f"themselves, or pass layout={layout!r} if that is meant"
        )
    doubt_configurations(root, shards, layout, account)


def doubt_configurations(root: str, shards: Sequence[str], layout: str, account: Account) -> None:
    """Hugging Face keeps each configuration in a folder of its own, with the same splits."""
    folders: dict[str, dict[str, None]] = defaultdict(dict)
    for shard, split in zip(shards, splits_of(root, shards), strict=True):
        folder, name = posixpath.split(shard)
        folders[split or name][folder or "."] = None
    merged = next((found for found in folders.values() if len(found) > 1), None)
    if merged:
        account.doubt(
            f"the folders {some(merged)} in {root} are merged, though they look like separate "
            f"configurations: open one of them, or pass layout={layout!r} if they are one"
        )


def respelled_classes(table: Table) -> str | None:
    """Finds a class that one split calls `Ant` and another `ant`, which gives it two numbers."""
    if len(table.split_names) == 1:
        return None
    spellings: dict[str, list[int]] = defaultdict(list)
    for label, name in enumerate(table.classes):
        spellings[name.casefold()].append(label)
    names = []
    for labels in spellings.values():
        if len(labels) > 1:
            splits = [set(np.unique(table.splits[table.labels == label])) for label in labels]
            if not set.intersection(*splits):
                names += [table.classes[label] for label in labels]
    if not names:
        return None
    return (
        f"the splits spell the classes {some(names)} differently, so these count as different "
        "classes: rename them, or leave them out with `classes`"
    )
