"""What the names of folders and shards mean by convention."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from .._errors import DataError
from .._table.build import SPLIT_NAME

IMAGES_FOLDER = re.compile(r"(jpe?g|png)?[-_ ]?(images?|imgs?|pics|pictures)|jpe?gs?|pngs?", re.I)
_METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_HUGGING_FACE_SHARD = re.compile(r"(\w+(?:\.\w+)*)-\d{5}-of-\d{5}")


class NoImages(DataError):
    """The files are sound, but hold no images. Other files beside them may."""


def is_metadata(path: str) -> bool:
    return path.endswith(_METADATA_FILES) and posixpath.basename(path) in _METADATA_FILES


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
