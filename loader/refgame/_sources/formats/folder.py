"""Scans a data set that is a folder of image files."""

import fnmatch
import os
import posixpath
from collections.abc import Iterator, Sequence

import numpy as np

from ..._errors import DataError, some
from ..._table.build import SPLIT_NAME, Place, build_table
from ..._table.narrow import without_photo
from ..._table.table import SKETCH, Table
from ..doubts import folder_doubts
from ..scan import Findings, Scan
from ..storage.walk import extension
from .layouts import LAYOUTS, detect_layout


def scan_images(root: str, keys: Sequence[str], layout: str, findings: Findings) -> Scan:
    has_splits = holds_splits(keys)
    if is_detected := layout == "auto":
        inner = _inside_splits(keys)
        layout = detect_layout(inner)
        if layout == "flat" and any("/" in key for key in inner):
            # Many unlabelled images, such as a test set, must not erase the labels of the others.
            layout = "folders" if has_splits else layout
            if not has_splits:
                findings.account.doubt(
                    f"{root} counts as flat, so its folders are not classes: pass layout='folders' "
                    "if they are, or layout='flat'"
                )
    place_of, strays = LAYOUTS[layout].place, list[str]()
    invalid = _invalid_sketches(root, keys[0], findings) if layout == "sketchy" else set()

    def placed() -> Iterator[tuple[str, Place]]:
        for key in keys:
            split, _, path = key.partition("/") if has_splits else ("", "", key)
            if not path or not (place := place_of(path)):
                strays.append(key)
            elif invalid and place.view == SKETCH and _stem(key) in invalid:
                findings.account.litter += 1
            else:
                yield key, place._replace(split=split) if split else place

    table = build_table(placed())
    if is_detected and layout == "sketchy" and _has_no_pair(table):
        return scan_images(root, keys, "unpaired", findings)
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


def has_sketches(keys: Sequence[str]) -> bool:
    return bool(LAYOUTS[detect_layout(_inside_splits(keys))].sketch_mark)


def _inside_splits(keys: Sequence[str]) -> Sequence[str]:
    return [key.partition("/")[2] for key in keys if "/" in key] if holds_splits(keys) else keys


def holds_splits(keys: Sequence[str]) -> bool:
    """One such name among others may be a class, as trains are."""
    folders = {key.partition("/")[0] for key in keys if "/" in key}
    names = sum(bool(SPLIT_NAME.fullmatch(folder)) for folder in folders)
    return names > 1 or names == len(folders) == 1


def _has_no_pair(table: Table) -> bool:
    """Whether no sketch has a photo of its own, though some have photos of their class."""
    is_sketch = table.views == SKETCH
    in_common = np.intersect1d(table.labels[is_sketch], table.labels[~is_sketch])
    return bool(len(in_common) and without_photo(table)[is_sketch].all())


def _invalid_sketches(root: str, first_key: str, findings: Findings) -> set[str]:
    """Sketchy's `info` folder stands beside `photo`, or beside the folder that holds that."""
    names: set[str] = set()
    tree, inside = findings.tree, os.path.join(root, first_key.partition("/")[0])
    for folder in (inside, root, os.path.dirname(root)):
        findings.watch(info := os.path.join(folder, "info"))
        present = dict(tree.entries(info)) if tree.kind(info) == "folder" else {}
        for name in sorted(fnmatch.filter(present, "invalid-*.txt")):
            findings.watch(listing := os.path.join(info, name))
            names.update(_stem(line.strip().replace("\\", "/")) for line in tree.lines(listing))
    return names


def _stem(path: str) -> str:
    name = posixpath.basename(path)
    return name.rpartition(".")[0] if extension(name) else name
