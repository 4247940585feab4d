"""Notices labels and splits that may not be what the user means, in any format."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from .._errors import some
from .._table.build import ONLY_CLASS, UNLABELLED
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


def uneven_splits(table: Table) -> str | None:
    """Each split numbers its own classes, so one that lacks a class shifts the labels after it."""
    if len(table.split_names) == 1:
        return None
    held: dict[str, list[str]] = {}
    for pair in np.unique(table.splits * len(table.classes) + table.labels).tolist():
        split, label = divmod(pair, len(table.classes))
        held.setdefault(table.split_names[split], []).append(table.classes[label])
    no_classes = ([UNLABELLED], [ONLY_CLASS])
    held = {split: names for split, names in held.items() if split and names not in no_classes}
    # A split of one class gives it the number 0, which is right if it is the others' first too.
    longer_lists = {tuple(names) for names in held.values() if len(names) > 1}
    first_classes = {names[0] for names in held.values()}
    if not longer_lists or (len(longer_lists) == 1 and len(first_classes) == 1):
        return None
    everywhere = set.intersection(*map(set, held.values()))
    own = {split: [n for n in names if n not in everywhere] for split, names in held.items()}
    differences = [f"{split!r} has {some(names)}" for split, names in own.items() if names]
    return (
        "the splits have different classes, so a label's number differs between them. Beyond "
        f"those that all have, {'; '.join(differences[:5])}. Keep the common ones with `classes`, "
        "or compare labels by their names"
    )
