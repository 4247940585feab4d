"""A folder of image files, whose paths give their classes, instances, views and splits."""

import fnmatch
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._errors import BackendError, DataError, OptionError, some
from ..._runtime.faults import raise_if_passing
from ..._table.build import ONLY_CLASS, SPLIT_NAME, Place, build_table
from ..._table.narrow import without_photo
from ..._table.table import PHOTO, SKETCH, Table
from ..conventions import IMAGES_FOLDER, holds_splits, is_metadata, split_in
from ..doubts import doubt_configurations, doubt_unused_labels
from ..scan import Findings, Scan
from ..storage.walk import IMAGE_EXTENSIONS, extension
from . import metadata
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
_SPLIT_OR_VIEW = re.compile(
    r"(?<![a-z])(train|val|test|photo|sketch)(ing|id|idation|e?s|[ab])?(?![a-z])", re.I
)
_BATCH = re.compile(
    r"(.*[-_ ])?(batch|part|chunk|shard|fold|split|set|vol|images?|imgs?|data)[-_ ]?\d+", re.I
)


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
    if contents.layout == "auto" and listings and (findings.class_column or findings.image_column):
        return metadata.FORMAT.scan(contents, findings)
    if findings.class_column is not None or findings.image_column:
        option = "image_column" if findings.class_column is None else "class_column"
        raise OptionError(
            f"{option} is for manifests and shards, but {contents.root} holds image files: "
            "open their list itself, or pass layout='flat' for no classes"
        )
    scan = _scan_with_metadata(contents, listings, findings)
    contents.account_for_others(scan.findings)
    return scan


def _scan_with_metadata(contents: Contents, listings: tuple[str, ...], findings: Findings) -> Scan:
    """Metadata files give the columns. Their classes win too, unless the paths show sketches."""
    root = contents.root
    is_auto = contents.layout == "auto"
    try:
        files = metadata.read_all(root, listings, findings)
        has_classes = any(file.class_column(None) for file in files)
        if is_auto and has_classes and not _has_sketches(contents.images):
            scan = metadata.scan_listed_images(root, contents.images, files, findings.branch())
            in_splits = list(filter(split_in, listings))
            doubt_configurations(root, in_splits, "metadata", scan.findings.account)
            return scan
    except (DataError, BackendError) as error:
        raise_if_passing(error, f"scan {root}")
        advice = "Mend it, or open it by its own path"
        findings.account.leave_out(listings, f"{{}} cannot be used: {error}", advice)
        files = []
    if is_auto:
        columns = {column: None for file in files for column in file.columns}
        doubt_unused_labels(columns, f"the metadata in {root}", findings.account)
    scan = _scan_paths(root, contents.images, contents.layout, findings)
    return replace(scan, metadata=tuple(file.name for file in files))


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


def folder_doubts(root: str, table: Table, layout: str | None) -> Iterator[str]:
    """Of classes that come from folders. `layout` is given if it was detected, not chosen."""
    classes = table.classes
    names = [posixpath.basename(name) for name in classes]
    doubtful = [c for c, name in zip(classes, names, strict=True) if _SPLIT_OR_VIEW.search(name)]
    is_most = len(doubtful) > max(1, len(classes) / 2)
    repeated = _same_names_under_different_folders(classes)
    if repeated:
        message = (
            f"{some(repeated)} count as different classes: if they are one, open a folder inside "
            f"{root}, or describe the data in a manifest"
        )
        places = (_unpaired(f"{name}/") for name in classes)
        if {place.view for place in places if place} == {PHOTO, SKETCH}:
            message += ". If they are photos and sketches, pass layout='unpaired'"
        yield message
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


FORMAT = Format(tuple(LAYOUTS), _claims, _scan, metadata.DescribedImages)
