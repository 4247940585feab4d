"""A folder of image files, whose paths give their classes, instances, views and splits."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._errors import BackendError, DataError, OptionError, some
from ..._runtime.faults import raise_if_passing
from ..._table.build import ONLY_CLASS, Place, build_table
from ..._table.narrow import without_photo
from ..._table.table import PHOTO, SKETCH, Table
from ..conventions import holds_splits, is_metadata, split_in
from ..doubts import doubt_configurations, folder_doubts
from ..roles import named
from ..scan import Findings, Scan
from ..storage.walk import extension
from . import manifest, metadata
from .interface import Contents, Format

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
    """Reads class, instance and view out of an image's path."""

    pattern: str
    """Shows the layout in messages."""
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
    match = _PAIRED.fullmatch(key)
    if not match:
        return None
    view = PHOTO if match[3].lower() == "img" else SKETCH
    return Place(match[1] or ONLY_CLASS, match[2], view)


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
        view = _view_of_folder(folder)
        if view is not None and not is_outer:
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


def _claims(contents: Contents) -> bool:
    return bool(contents.images)


def _scan(contents: Contents, findings: Findings) -> Scan:
    if not contents.images:
        raise DataError(contents.lack_of_images())
    listings = tuple(filter(is_metadata, contents.others))
    has_options = findings.class_column is not None or bool(findings.image_column)
    if contents.layout == "auto" and listings and has_options:
        return metadata.FORMAT.scan(contents, findings)
    if has_options:
        option = "image_column" if findings.class_column is None else "class_column"
        raise OptionError(
            f"{option} is for manifests and shards, but {contents.root} holds image files: "
            "open their list itself, or pass layout='flat' for no classes"
        )
    if listings:
        scan = _scan_with_metadata(contents, listings, findings)
    else:
        scan = _scan_paths(contents.root, contents.images, contents.layout, findings)
    contents.account_for_others(scan.findings)
    return scan


def _scan_with_metadata(contents: Contents, listings: tuple[str, ...], findings: Findings) -> Scan:
    """Metadata files give the columns. Their classes win too, unless the paths show sketches."""
    root = contents.root
    is_auto = contents.layout == "auto"
    has_classes = False
    trial = findings.branch()
    try:
        sheets = metadata.read_all(contents, trial)
        if is_auto and not _has_sketches(contents.images):
            names = [name for name, field in sheets.fields.items() if field.class_names]
            has_classes = bool(names or named("class", sheets.fields))
        if has_classes:
            doubt_configurations(root, list(filter(split_in, listings)), "metadata", trial.account)
            return metadata.scan_items(contents, sheets, trial)
        scan = _scan_paths(root, contents.images, contents.layout, trial)
        return metadata.with_columns(scan, sheets, is_auto)
    except (DataError, BackendError) as error:
        raise_if_passing(error, f"scan {root}")
        scan = _scan_paths(root, contents.images, contents.layout, findings)
        if has_classes or (is_auto and len(scan.table.classes) == 1):
            advice = f"To take no classes from the metadata, pass layout={scan.layout!r}"
            raise type(error)(f"{error}. {advice}") from None
        for name in listings:
            findings.watch(os.path.join(root, name))
        advice = "Mend it, or open it by its own path"
        findings.account.leave_out(listings, f"{{}} cannot be used: {error}", advice)
        return scan


def _scan_paths(root: str, keys: Sequence[str], layout: str, findings: Findings) -> Scan:
    is_detected = layout == "auto"
    if is_detected:
        layout = _likely_layout(root, keys, findings)
    has_splits = holds_splits(keys)
    place_of = LAYOUTS[layout].place
    invalid = _invalid_sketches(root, keys[0], findings) if layout == "sketchy" else set()
    strays: list[str] = []

    def placed() -> Iterator[tuple[str, Place]]:
        for key in keys:
            split, _, path = key.partition("/") if has_splits else ("", "", key)
            place = place_of(path) if path else None
            if not place:
                strays.append(key)
            elif invalid and place.view == SKETCH and _stem(key) in invalid:
                findings.account.litter += 1
            else:
                yield key, place._replace(split=split) if split else place

    table = build_table(placed())
    if is_detected and layout == "sketchy" and _has_no_pair(table):
        return _scan_paths(root, keys, "unpaired", findings)
    expected = f"the {layout!r} layout ({LAYOUTS[layout].pattern})"
    if not len(table):
        raise DataError(f"no image in {root} follows {expected}; found {some(strays)}")
    if strays:
        advice = "Pass another layout, or open the folder that holds them"
        findings.account.leave_out(strays, f"they do not follow {expected}", advice, "image")
    for doubt in folder_doubts(root, table, layout if is_detected else None):
        findings.account.doubt(doubt)
    advice = "add the photos"
    if layout == "sketchy":
        advice += ", pass layout='unpaired' if they match by class alone"
    return Scan(
        layout, root, table, findings, is_unpaired=layout == "unpaired", pairing_advice=advice
    )


def _likely_layout(root: str, keys: Sequence[str], findings: Findings) -> str:
    inner = _inside_splits(keys)
    layout = detect_layout(inner)
    if layout == "flat" and any("/" in key for key in inner):
        if holds_splits(keys):
            # Many unlabelled images, such as a test set, must not erase the labels of the others.
            return "folders"
        findings.account.doubt(
            f"{root} counts as flat, so its folders are not classes: pass layout='folders' "
            "if they are, or layout='flat'"
        )
    return layout


def _has_sketches(keys: Sequence[str]) -> bool:
    return bool(LAYOUTS[detect_layout(_inside_splits(keys))].sketch_mark)


def _inside_splits(keys: Sequence[str]) -> Sequence[str]:
    return [key.partition("/")[2] for key in keys if "/" in key] if holds_splits(keys) else keys


def _has_no_pair(table: Table) -> bool:
    """Whether no sketch has a photo of its own, though some have photos of their class."""
    is_sketch = table.views == SKETCH
    in_common = np.intersect1d(table.labels[is_sketch], table.labels[~is_sketch])
    return bool(len(in_common) and without_photo(table)[is_sketch].all())


def _invalid_sketches(root: str, first_key: str, findings: Findings) -> set[str]:
    """Those that Sketchy rejects, in an `info` folder beside `photo` or one level above."""
    names: set[str] = set()
    tree = findings.tree
    inside = os.path.join(root, first_key.partition("/")[0])
    for folder in (inside, root, os.path.dirname(root)):
        info = os.path.join(folder, "info")
        findings.watch(info)
        present = dict(tree.entries(info)) if tree.kind(info) == "folder" else {}
        for name in sorted(fnmatch.filter(present, "invalid-*.txt")):
            listing = os.path.join(info, name)
            findings.watch(listing)
            names.update(_stem(line.strip().replace("\\", "/")) for line in tree.lines(listing))
    return names


def _stem(path: str) -> str:
    name = posixpath.basename(path)
    return name.rpartition(".")[0] if extension(name) else name


FORMAT = Format(tuple(LAYOUTS), _claims, _scan, manifest.FORMAT.source)
