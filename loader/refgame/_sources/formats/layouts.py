"""Reads class, instance and view out of an image's path."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from ..._table.build import ONLY_CLASS, Place
from ..._table.table import PHOTO, SKETCH

_FLAGS = re.DOTALL | re.IGNORECASE
_PAIRED = re.compile(r"(?:(.+)/)?([^/]+)_(img|ske)\.\w+", _FLAGS)
_SKETCHY = re.compile(
    r"(?:[^/]+/)??(photo|sketch)(?:e?s)?/(?:tx_\d+/)?(?:(.+)/)?([^/]+)\.\w+", _FLAGS
)
_QMUL = re.compile(r"(.+)_(photo|sketch)/([^/]+)\.\w+", _FLAGS)
_VIEW_WORDS = [
    (re.compile(rf"(?<![a-z])({words})(e?s)?(?![a-z])", _FLAGS), view)
    for words, view in (
        ("sketch", SKETCH),
        ("photo|real|image|img", PHOTO),
        ("quick_?draw|drawing|doodle", SKETCH),
    )
]


class Layout(NamedTuple):
    pattern: str
    place: Callable[[str], Place | None]
    sketch_mark: str = ""
    """Stands in the path of every sketch."""


def _in_class_folder(key: str) -> Place | None:
    folder = key.rpartition("/")[0]
    return Place(folder, None, PHOTO) if folder else None


def _under_top_folder(key: str) -> Place | None:
    folder, _, rest = key.partition("/")
    return Place(folder, None, PHOTO) if rest else None


def _flat(key: str) -> Place:
    return Place(ONLY_CLASS, None, PHOTO)


def _paired(key: str) -> Place | None:
    if match := _PAIRED.fullmatch(key):
        return Place(
            match[1] or ONLY_CLASS, match[2], PHOTO if match[3].lower() == "img" else SKETCH
        )
    return None


def _sketchy(key: str) -> Place | None:
    match = _SKETCHY.fullmatch(key)
    return match and _numbered(match[2] or ONLY_CLASS, match[3], match[1], "-")


@lru_cache(4096)
def _view_of_folder(name: str) -> int | None:
    """The view that a folder's name tells, as in `real` or `QuickDraw_sketches_final`."""
    return next((view for words, view in _VIEW_WORDS if words.search(name)), None)


def _unpaired(key: str) -> Place | None:
    *folders, _ = key.split("/")
    for depth, folder in enumerate(folders[:2]):
        # `images/sketch/cat` is a sketch, but `photo/drawing` is the photo of a drawing.
        is_outer = depth == 0 and len(folders) > 2 and _view_of_folder(folders[1]) is not None
        if (view := _view_of_folder(folder)) is not None and not is_outer:
            inner = [name for name in folders[depth + 1 :] if not name.startswith("tx_0")]
            return Place("/".join(inner) or ONLY_CLASS, None, view)
    return None


def _qmul(key: str) -> Place | None:
    match = _QMUL.fullmatch(key)
    return match and _numbered(match[1], match[3], match[2], "_")


def _numbered(class_name: str, stem: str, view: str, separator: str) -> Place:
    """A sketch's name is its photo's, followed by a number."""
    if view.lower() == "photo":
        return Place(class_name, stem, PHOTO)
    photo, _, number = stem.rpartition(separator)
    return Place(class_name, photo if photo and number.isdecimal() else stem, SKETCH)


LAYOUTS = {
    "sketchy": Layout(
        "photo/<class>/<stem>.jpg, sketch/<class>/<stem>-<n>.png", _sketchy, "sketch"
    ),
    "qmul": Layout("<class>_photo/<stem>.png, <class>_sketch/<stem>_<n>.png", _qmul, "_sketch/"),
    "paired": Layout("<class>/<stem>_img.jpg, <class>/<stem>_ske.jpg", _paired, "_ske."),
    "unpaired": Layout("photo/<class>/<image>, sketch/<class>/<image>", _unpaired),
    "folders": Layout("<class>/<image>", _in_class_folder),
    "top_folders": Layout("<class>/.../<image>", _under_top_folder),
    "flat": Layout("<image>", _flat),
}


def detect_layout(keys: Sequence[str]) -> str:
    """The layout with sketches that most files follow, or else one of photos alone."""
    for name, (_, place, mark) in LAYOUTS.items():
        if mark and any(mark in key.lower() for key in keys):
            views = [found.view for found in map(place, keys) if found]
            if 2 * len(views) > len(keys) and SKETCH in views:
                return name
    in_folders = sum("/" in key for key in keys)
    return "folders" if 2 * in_folders >= len(keys) else "flat"
