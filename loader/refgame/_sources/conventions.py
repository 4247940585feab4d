"""What the names of columns, fields and shards mean by convention."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from .._errors import DataError, some
from .._table.build import SPLIT_NAME
from .._table.table import PHOTO, SKETCH
from .account import Account

NO_CLASS_COLUMN = "\0"
"""Stands for `class_column=False`, as no column has this name."""
_LIKE_A_CLASS = re.compile(
    r"class|label|categor|species|synset|(?<![a-z])(cls|target|breed|genre|wnid)|^(y|kind)$", re.I
)
_HUGGING_FACE_SHARD = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}")


class NoImages(DataError):
    """The files are sound, but hold no images. Other files beside them may."""


def is_like_a_class(name: str) -> bool:
    return bool(_LIKE_A_CLASS.search(name))


def doubt_unused_labels(names: Iterable[str], where: str, account: Account) -> None:
    """For the columns or fields of a data set in which none has given the classes."""
    if likely := list(filter(is_like_a_class, names)):
        account.doubt(
            f"{where}: classes were not read from {some(likely)}, which may hold them: "
            "name one with class_column, or pass class_column=False"
        )


def chosen_views(image_column: str) -> dict[str, int]:
    """`image_column` names the photo, and after commas any sketches."""
    photo, *sketches = (name.strip() for name in image_column.split(","))
    return {photo: PHOTO} | dict.fromkeys(sketches, SKETCH)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Class names by number. ImageNet has two called "crane", so a repeat gets its number."""
    first_number: dict[str, int] = {}
    distinct = []
    for number, name in enumerate(names):
        is_first = first_number.setdefault(name, number) == number
        distinct.append(name if is_first else f"{name} ({number})")
    return distinct


def split_in(path: str) -> str:
    """The split that a path names, as in `train/0.tar`, `val-0001.parquet` or `test2.tar`."""
    for separator in (r"[/._-]", r"[/._ \d-]"):
        for word in reversed(re.split(separator, path)):
            if SPLIT_NAME.fullmatch(word) or word.lower() == "evaluation":
                return word
    return ""


def splits_of(root: str, shards: Sequence[str]) -> list[str]:
    """Each shard's split. Hugging Face's `data/<split>-00000-of-00001` may have any name.

    Outside `data`, that name counts where the usual words would merge two splits or drop one.
    """
    usual, whole = list(map(split_in, shards)), list[str]()
    meanings: dict[str, set[str]] = defaultdict(set)
    for shard, word in zip(shards, usual, strict=True):
        folder, name = posixpath.split(shard)
        found = None if split_in(folder) else _HUGGING_FACE_SHARD.match(name)
        whole.append(found[1] if found else word)
        meanings[word].add(whole[-1])

    def split(shard: str, word: str, name: str) -> str:
        is_in_data = f"{root}/{shard}".split("/")[-2] == "data"
        is_lost = len(meanings[word]) > 1 if word else len(meanings) > 1
        return name if is_in_data or is_lost else word

    return list(map(split, shards, usual, whole))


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
    """Hugging Face keeps each in a folder of its own, with the same splits."""
    folders: dict[str, dict[str, None]] = defaultdict(dict)
    for shard, split in zip(shards, splits_of(root, shards), strict=True):
        folder, name = posixpath.split(shard)
        folders[split or name][folder or "."] = None
    merged: Collection[str] = next((found for found in folders.values() if len(found) > 1), ())
    if merged:
        account.doubt(
            f"the folders {some(merged)} in {root} are merged, though they look like separate "
            f"configurations: open one of them, or pass layout={layout!r} if they are one"
        )
