"""Accounts for the files that a scan did not use, by what their names suggest."""

import posixpath
import re
from collections.abc import Iterable

from .account import Account
from .storage.walk import IMAGE_EXTENSIONS, extension

# What is said about a data set, or was used to make it, but is never a part of it.
_PAPERWORK = re.compile(
    r"(.*[-_. ])?(read_?me|licen[cs]es?|copying|copyright)([-_ ][^.]*|\.\w\w)?(\.(txt|rtf))?"
    r"|(notes?|notice|citation|changelog|changes|authors|credits|sources?|terms|version)(\.txt)?"
    r"|(.*[-_.])?(md5|sha\d*|checksums?)(sums?)?(\.txt)?"
    r"|.*\.(md|rst|pdf|html?|bib|cff|py|pyc|sh|ipynb|log|crc|sfv|lock|url)"
    r"|(eh)?thumbs\.db|desktop\.ini|_success|dataset_(infos?|dict)\.json|\d+_stats\.json",
    re.IGNORECASE | re.DOTALL,
)
_LISTS = "csv tsv txt lst"
_ANNOTATIONS = "json jsonl xml xls xlsx yaml yml"
_ARRAYS = "mat pkl pickle joblib nc bin rds fits"
# For files with these extensions: why they are left out, and what to do about it.
_KINDS = {
    " ".join(IMAGE_EXTENSIONS): (
        "the shards are the data",
        "For these images, pass layout='folders' or 'flat'",
    ),
    "dcm exr jp2 jxl pcx psd tga svg eps ndjson nii cr2 nef dng mp4 avi": (
        f"they are none of {', '.join(sorted(IMAGE_EXTENSIONS))}",
        "Convert them to PNG",
    ),
    _LISTS: (
        "lists and texts are not read unasked",
        "If one gives the images' labels, open that file. Pass captions to with_columns",
    ),
    _ANNOTATIONS: (
        "annotations are not read unasked",
        "If one is in COCO's format, open that file. For other labels, open a CSV manifest of "
        "them, or pass them to with_columns",
    ),
    _ARRAYS: ("such arrays are not read", "Load them yourself, for from_arrays or with_columns"),
    "arrow feather tfrecord tfrecords mdb beton mds rec": (
        "such data sets are not read",
        "Load them with their library, for from_dataset",
    ),
    "tar tgz gz bz2 xz zip parquet npy npz h5 hdf5 pt pth safetensors": (
        "they are stored differently from the rest",
        "To read one, pass its own path",
    ),
    "7z rar zst lz4": ("such archives are not read", "Extract them"),
}
_BY_EXTENSION = {suffix: said for suffixes, said in _KINDS.items() for suffix in suffixes.split()}
_UNKNOWN = (
    "they are not named as images are",
    "If they are images, list them in a manifest. Other data needs from_arrays or from_dataset",
)


def is_paperwork(name: str) -> bool:
    return bool(_PAPERWORK.fullmatch(posixpath.basename(name)))


def is_annotation(name: str) -> bool:
    return extension(name) in f"{_LISTS} {_ANNOTATIONS} {_ARRAYS}".split() and not is_paperwork(
        name
    )


def account_for(unused: Iterable[str], account: Account) -> None:
    for name in unused:
        if is_paperwork(name):
            account.litter += 1
        else:
            account.leave_out([name], *_reason_and_advice(name))


def advice_for(names: Iterable[str]) -> str:
    """Ends the refusal of a folder that holds only these, with advice for each kind of file."""
    advice = {_reason_and_advice(name)[1]: None for name in names if not is_paperwork(name)}
    return "".join(f". {text}" for text in advice)


def _reason_and_advice(name: str) -> tuple[str, str]:
    return _BY_EXTENSION.get(extension(name), _UNKNOWN)
