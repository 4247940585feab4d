"""Notices classes that are probably something else, and splits that number classes differently."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from .._errors import some
from .._table.build import ONLY_CLASS, SPLIT_NAME, UNLABELLED
from .._table.table import Table
from .formats.layouts import LAYOUTS
from .formats.listings import IMAGES_FOLDER
from .storage.walk import IMAGE_EXTENSIONS

_NO_CLASS = re.compile(
    r"(?<![a-z])(train|val|test|photo|sketch)(ing|id|idation|e?s|[ab])?(?![a-z])", re.I
)
_BATCH = re.compile(
    r"(.*[-_ ])?(batch|part|chunk|shard|fold|split|set|vol|images?|imgs?|data)[-_ ]?\d+", re.I
)


def folder_doubts(root: str, table: Table, layout: str | None) -> Iterator[str]:
    """Of classes that come from folders. `layout` is given if it was detected, not chosen."""
    classes = table.classes
    names = [posixpath.basename(name) for name in classes]
    doubtful = [c for c, name in zip(classes, names, strict=True) if _NO_CLASS.search(name)]
    is_most = len(doubtful) > max(1, len(classes) / 2)
    if repeated := _same_names_under_different_folders(classes):
        views = {place.view for name in classes if (place := LAYOUTS["unpaired"].place(f"{name}/"))}
        yield (
            f"{some(repeated)} count as different classes: if they are one, open a folder inside "
            f"{root}, or describe the data in a manifest"
            + (". If they are photos and sketches, pass layout='unpaired'" * (len(views) == 2))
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
    splits = [c for c in classes if c.lower() != "train" and any(map(_is_split, c.split("/")))]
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


def uneven_splits(table: Table) -> str | None:
    """Each split numbers its own classes, so one that lacks a class shifts the labels after it."""
    if len(table.split_names) == 1:
        return None
    held: dict[str, list[str]] = {}
    for pair in np.unique(table.splits * len(table.classes) + table.labels).tolist():
        split, label = divmod(pair, len(table.classes))
        held.setdefault(table.split_names[split], []).append(table.classes[label])
    held = {
        s: names for s, names in held.items() if s and names not in ([UNLABELLED], [ONLY_CLASS])
    }
    several = {tuple(names) for names in held.values() if len(names) > 1}
    if not several or (len(several) == 1 and len({names[0] for names in held.values()}) == 1):
        return None
    everywhere = set.intersection(*map(set, held.values()))
    own = {split: [n for n in names if n not in everywhere] for split, names in held.items()}
    differences = [f"{split!r} has {some(names)}" for split, names in own.items() if names]
    return (
        "the splits have different classes, so a label's number differs between them. Beyond "
        f"those that all have, {'; '.join(differences[:5])}. Keep the common ones with `classes`, "
        "or compare labels by their names"
    )


def _is_split(name: str) -> bool:
    return bool(SPLIT_NAME.fullmatch(name))


def _same_names_under_different_folders(classes: Sequence[str]) -> list[str]:
    uses = Counter(map(posixpath.basename, classes))
    if len(uses) == 1 or 2 * len(uses) > len(classes) + 1:
        return []
    ((name, count),) = uses.most_common(1)
    return [path for path in classes if count > 1 and posixpath.basename(path) == name]


def _number_their_files(table: Table) -> bool:
    """As in `00001/000010007.jpg` or `02000/02017.png`."""

    def belongs(key: str) -> bool:
        folder, name = f"/{key}".split("/")[-2:]
        start, stem = (
            folder.rstrip("0") if folder.endswith("000") else folder,
            name.partition(".")[0],
        )
        is_numbered = len(folder) > 3 and folder.isdecimal() and stem.isdecimal()
        return is_numbered and stem.startswith(start)

    return all(map(belongs, table.keys))
