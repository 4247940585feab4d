"""Accounts for the files that a scan did not use, by what their names suggest."""

import posixpath
import re
from collections.abc import Iterable

from .account import Account
from .storage.walk import IMAGE_EXTENSIONS, UNSUPPORTED_IMAGE_EXTENSIONS, extension, is_image

# What is said about a data set, or was used to make it, but is never a part of it.
_PAPERWORK = re.compile(
    r"(.*[-_. ])?(read_?me|licen[cs]es?|copying|copyright)([-_ ][^.]*|\.\w\w)?(\.(txt|rtf))?"
    r"|(notes?|notice|citation|changelog|changes|authors|credits|sources?|terms|version)(\.txt)?"
    r"|(.*[-_.])?(md5|sha\d*|checksums?)(sums?)?(\.txt)?"
    r"|.*\.(md|rst|pdf|html?|bib|cff|py|pyc|sh|ipynb|log|crc|sfv|lock|url)"
    r"|(eh)?thumbs\.db|desktop\.ini|_success|dataset_(infos?|dict)\.json|\d+_stats\.json",
    re.IGNORECASE | re.DOTALL,
)
_LISTS = frozenset({"csv", "tsv", "txt", "lst"})
_ANNOTATIONS = frozenset({"json", "jsonl", "xml", "xls", "xlsx", "yaml", "yml"})
_ARRAYS = frozenset({"mat", "pkl", "pickle", "joblib", "nc", "bin", "rds", "fits"})
_DATA_SETS = frozenset({"arrow", "feather", "tfrecord", "tfrecords", "mdb", "beton", "mds", "rec"})
_DRAWINGS = frozenset({"svg", "eps", "ndjson", "nii", "cr2", "nef", "dng", "mp4", "avi"})
_CONTAINERS = frozenset(
    {"tar", "tgz", "gz", "bz2", "xz", "zip", "parquet"}
    | {"npy", "npz", "h5", "hdf5", "pt", "pth", "safetensors"}
)
_OTHER_ARCHIVES = frozenset({"7z", "rar", "zst", "lz4"})


def is_paperwork(name: str) -> bool:
    return bool(_PAPERWORK.fullmatch(posixpath.basename(name)))


def is_annotation(name: str) -> bool:
    return extension(name) in _LISTS | _ANNOTATIONS | _ARRAYS and not is_paperwork(name)


def account_for(unused: Iterable[str], account: Account) -> None:
    reasons: dict[str, tuple[str, str]] = {}
    for name in unused:
        if is_paperwork(name):
            account.litter += 1
            continue
        suffix = extension(posixpath.basename(name))
        if suffix not in reasons:
            reasons[suffix] = _reason_and_advice(name, suffix)
        account.leave_out([name], *reasons[suffix])


def advice_for(names: Iterable[str]) -> str:
    """Ends the refusal of a folder that holds only these, with advice for each kind of file."""
    advice = {_reason_and_advice(n, extension(n))[1]: None for n in names if not is_paperwork(n)}
    return "".join(f". {text}" for text in advice)


def _reason_and_advice(name: str, suffix: str) -> tuple[str, str]:
    if is_image(name):
        return "the shards are the data", "For these images, pass layout='folders' or 'flat'"
    if suffix in UNSUPPORTED_IMAGE_EXTENSIONS or suffix in _DRAWINGS:
        return f"they are none of {', '.join(sorted(IMAGE_EXTENSIONS))}", "Convert them to PNG"
    if suffix in _LISTS:
        return (
            "lists and texts are not read unasked",
            "If one gives the images' labels, open that file. Pass captions to with_columns",
        )
    if suffix in _ARRAYS:
        return "such arrays are not read", "Load them yourself, for from_arrays or with_columns"
    if suffix in _DATA_SETS:
        return "such data sets are not read", "Load them with their library, for from_dataset"
    if suffix in _ANNOTATIONS:
        return (
            "annotations in these formats are not read",
            "If they hold labels, open a CSV manifest of them, or pass them to with_columns",
        )
    if suffix in _CONTAINERS:
        return "they are stored differently from the rest", "To read one, pass its own path"
    if suffix in _OTHER_ARCHIVES:
        return "such archives are not read", "Extract them"
    return "they are not named as images are", (
        "If they are images, list them in a manifest. Other data needs from_arrays or from_dataset"
    )
