"""Reads class, instance and view out of an image's path."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .table import PHOTO, SKETCH


class Place(NamedTuple):
    """Where an image belongs. Without an instance's name, it is an instance of its own."""

    class_name: str
    instance: str | None
    view: int


class Layout(NamedTuple):
    pattern: str
    place: Callable[[str], Place | None]


_PAIRED = re.compile(r"(.+)/([^/]+)_(img|ske)\.\w+", re.DOTALL)
_SKETCHY_PHOTO = re.compile(r"photo/(.+)/([^/]+)\.\w+", re.DOTALL)
_SKETCHY_SKETCH = re.compile(r"sketch/(.+)/([^/]+?)(?:-\d+)?\.\w+", re.DOTALL)


def _in_class_folder(key: str) -> Place | None:
    folder = key.rpartition("/")[0]
    return Place(folder, None, PHOTO) if folder else None


def _paired(key: str) -> Place | None:
    if match := _PAIRED.fullmatch(key):
        return Place(match[1], match[2], PHOTO if match[3] == "img" else SKETCH)
    return None


def _sketchy(key: str) -> Place | None:
    if match := _SKETCHY_PHOTO.fullmatch(key):
        return Place(match[1], match[2], PHOTO)
    if match := _SKETCHY_SKETCH.fullmatch(key):
        return Place(match[1], match[2], SKETCH)
    return None


LAYOUTS = {
    "folders": Layout("<class>/<image>", _in_class_folder),
    "paired": Layout("<class>/<stem>_img.jpg with <stem>_ske.jpg", _paired),
    "sketchy": Layout("photo/<class>/<stem>.jpg with sketch/<class>/<stem>-<n>.png", _sketchy),
}


def detect_layout(keys: Sequence[str]) -> str:
    """The layout with sketches that most files follow, or else class folders."""
    for name in ("sketchy", "paired"):
        views = [place.view for place in map(LAYOUTS[name].place, keys) if place]
        if 2 * len(views) > len(keys) and SKETCH in views:
            return name
    return "folders"
