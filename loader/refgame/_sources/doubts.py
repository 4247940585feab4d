"""Notices labels and splits that may not be what the user means, in any format."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from .._errors import some
from .._table.build import SPLIT_NAME
from .._table.table import Table
from .account import Account
from .conventions import IMAGES_FOLDER, splits_of
from .leftovers import is_annotation
from .roles import is_like_a_class
from .storage.walk import IMAGE_EXTENSIONS

_SPLIT_OR_VIEW = re.compile(
    r"(?<![a-z])(train|val|test|photo|sketch)(ing|id|idation|e?s|[ab])?(?![a-z])", re.I
)
_BATCH = re.compile(
    r"(.*[-_ ])?(batch|part|chunk|shard|fold|split|set|vol|images?|imgs?|data)[-_ ]?\d+", re.I
)


def doubt_files_beside(path: str, account: Account) -> None:
    """For a local data set that has no classes."""
    folder, own = os.path.split(path)
    with suppress(OSError), os.scandir(folder) as entries:
        names = [e.name for e in entries if is_like_a_class(e.name) and e.is_file()]
        names = sorted(name for name in names if name != own and is_annotation(name))
        if names:
            account.doubt(
                f"{path} has no classes, but {some(names)} beside it may hold them: open a list "
                "of the images and their labels, or pass its `layout` if that is meant"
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


def folder_doubts(root: str, table: Table, layout: str | None) -> Iterator[str]:
    """Of classes that come from folders. `layout` is given if it was detected, not chosen."""
    classes = table.classes
    names = [posixpath.basename(name) for name in classes]
    doubtful = [c for c, name in zip(classes, names, strict=True) if _SPLIT_OR_VIEW.search(name)]
    is_most = len(doubtful) > max(1, len(classes) / 2)
    repeated = _same_names_under_different_folders(classes)
    if repeated:
        yield (
            f"{some(repeated)} count as different classes: if they are one, open a folder inside "
            f"{root}, or describe the data in a manifest. If they are photos and sketches, pass "
            "layout='unpaired'"
        )
    if is_most:
        yield (
            f"{some(doubtful)} count as classes: if they are splits or views, open the folder "
            "that holds train and val, pass layout='top_folders' if classes hold the splits, or "
            "describe the data in a manifest"
        )
    if layout != "folders":
        return
    keep = "Pass layout='folders' if they are classes"
    # One `train` among other names is likelier to be a vehicle.
    splits = [name for name in classes if any(map(SPLIT_NAME.fullmatch, name.split("/")))]
    splits = [name for name in splits if name.lower() != "train"]
    if splits and not is_most and not repeated:
        yield f"{some(splits)} count as classes, but name splits: open one inside {root}. {keep}"
    plain = [
        name
        for name, last in zip(classes, names, strict=True)
        if IMAGES_FOLDER.fullmatch(last) and (len(set(names)) == 1 or last not in IMAGE_EXTENSIONS)
    ]
    if plain:
        yield (
            f"{some(plain)} count as classes, but name kinds of file: pass layout='top_folders' "
            f"if the folders above are the classes, or open a list of the labels. {keep}"
        )
    if len(classes) > 1 and (all(map(_BATCH.fullmatch, names)) or _number_their_files(table)):
        yield (
            f"{some(classes)} count as classes, but look like batch numbers: pass layout='flat', "
            f"or open a list of the labels. {keep}"
        )


def _same_names_under_different_folders(classes: Sequence[str]) -> list[str]:
    """As `photo/cat` and `sketch/cat`, where about every name comes at least twice."""
    uses = Counter(map(posixpath.basename, classes))
    if len(uses) == 1 or 2 * len(uses) > len(classes) + 1:
        return []
    ((name, count),) = uses.most_common(1)
    return [path for path in classes if count > 1 and posixpath.basename(path) == name]


def _number_their_files(table: Table) -> bool:
    """As in `00001/000010007.jpg` or `02000/02017.png`."""

    def belongs(key: str) -> bool:
        folder, name = f"/{key}".split("/")[-2:]
        start = folder.rstrip("0") if folder.endswith("000") else folder
        stem = name.partition(".")[0]
        is_numbered = len(folder) > 3 and folder.isdecimal() and stem.isdecimal()
        return is_numbered and stem.startswith(start)

    return all(map(belongs, table.keys))
