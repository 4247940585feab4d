"""What the names of columns, folders and shards mean by convention."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .._errors import DataError
from .._table.build import SPLIT_NAME
from .._table.table import PHOTO, SKETCH

NO_CLASS_COLUMN = "\0"
"""Stands for `class_column=False`, as no column has this name."""
NO_VALUE = frozenset({"", "nan", "n/a", "null", "#n/a", "#ref!", "#name?", "#value!", "#div/0!"})
"""What spreadsheets and data frames write where they have no value."""
USUAL_CLASS_COLUMNS = ("label", "class", "category", "labels")
IMAGES_FOLDER = re.compile(r"(jpe?g|png)?[-_ ]?(images?|imgs?|pics|pictures)|jpe?gs?|pngs?", re.I)
_METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_LIKE_A_CLASS = re.compile(
    r"class|label|categor|species|synset|(?<![a-z])(cls|target|breed|genre|wnid)|^(y|kind)$", re.I
)
_HUGGING_FACE_SHARD = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}")


class NoImages(DataError):
    """The files are sound, but hold no images. Other files beside them may."""


def is_like_a_class(name: str) -> bool:
    return bool(_LIKE_A_CLASS.search(name))


def is_metadata(path: str) -> bool:
    return path.endswith(_METADATA_FILES) and posixpath.basename(path) in _METADATA_FILES


def plain_name(value: str) -> str:
    """A data frame writes the whole numbers of a column with gaps as `3.0`."""
    return value[:-2] if value.endswith(".0") and value[:-2].isdecimal() else value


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


def holds_splits(keys: Sequence[str]) -> bool:
    """Whether the top folders are splits. A lone `train` among other names may be a class."""
    folders = {key.partition("/")[0] for key in keys if "/" in key}
    names = sum(bool(SPLIT_NAME.fullmatch(folder)) for folder in folders)
    return names > 1 or names == len(folders) == 1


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
    usual_words = list(map(split_in, shards))
    full_names = []
    names_by_word: dict[str, set[str]] = defaultdict(set)
    for shard, word in zip(shards, usual_words, strict=True):
        folder, name = posixpath.split(shard)
        found = None if split_in(folder) else _HUGGING_FACE_SHARD.match(name)
        full_names.append(found[1] if found else word)
        names_by_word[word].add(full_names[-1])

    splits = []
    for shard, word, full_name in zip(shards, usual_words, full_names, strict=True):
        is_in_data = f"{root}/{shard}".split("/")[-2] == "data"
        would_be_lost = len(names_by_word[word]) > 1 if word else len(names_by_word) > 1
        splits.append(full_name if is_in_data or would_be_lost else word)
    return splits
