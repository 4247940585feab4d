"""Scans a data set that is a folder of image files."""

import fnmatch
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from .._errors import DataError, some
from .._table.build import SPLIT_NAME, Place, build_table
from .._table.table import SKETCH, Table
from .layouts import LAYOUTS, detect_layout
from .scan import Findings, Scan
from .walk import extension

_NO_CLASS = re.compile(
    r"(?<![a-z])(train|val|test|photo|sketch)(ing|id|idation|e?s|[ab])?(?![a-z])", re.I
)


def scan_images(root: str, keys: Sequence[str], layout: str, findings: Findings) -> Scan:
    has_splits = _holds_splits(keys)
    if layout == "auto":
        inner = [key.partition("/")[2] for key in keys if "/" in key] if has_splits else keys
        layout = detect_layout(inner)
        if layout == "flat" and any("/" in key for key in inner):
            # Many unlabelled images, such as a test set, must not erase the labels of the others.
            layout = "folders" if has_splits else layout
            if not has_splits:
                findings.account.doubt(f"{root} counts as flat, so its folders are not classes")
    place_of, strays = LAYOUTS[layout].place, list[str]()
    invalid = _invalid_sketches(root, keys[0], findings) if layout == "sketchy" else set()

    def placed() -> Iterator[tuple[str, Place]]:
        for key in keys:
            split, _, path = key.partition("/") if has_splits else ("", "", key)
            if not path or not (place := place_of(path)):
                strays.append(key)
            elif not (invalid and place.view == SKETCH and _stem(key) in invalid):
                yield key, place._replace(split=split) if split else place

    table = build_table(placed())
    expected = f"the {layout!r} layout ({LAYOUTS[layout].pattern})"
    if not len(table):
        raise DataError(f"no image in {root} follows {expected}; found {some(strays)}")
    if strays:
        advice = "Pass another layout, or open the folder that holds them"
        findings.account.leave_out(strays, f"they do not follow {expected}", advice, "image")
    if repeated := _same_names_under_different_folders(table):
        findings.account.doubt(
            f"{some(repeated)} count as different classes: if they are one, open a folder inside "
            f"{root}, or describe the data in a manifest"
        )
    doubtful = [name for name in table.classes if _NO_CLASS.search(posixpath.basename(name))]
    if len(doubtful) > max(1, len(table.classes) / 2):
        findings.account.doubt(
            f"{some(doubtful)} count as classes: if they are splits or views, open the folder "
            "that holds train and val, or describe the data in a manifest"
        )
    return Scan(layout, root, table, findings)


def _holds_splits(keys: Sequence[str]) -> bool:
    """One such name among others may be a class, as trains are."""
    folders = {key.partition("/")[0] for key in keys if "/" in key}
    names = sum(bool(SPLIT_NAME.fullmatch(folder)) for folder in folders)
    return names > 1 or names == len(folders) == 1


def _same_names_under_different_folders(table: Table) -> list[str]:
    uses = Counter(map(posixpath.basename, table.classes))
    if len(uses) == 1 or 2 * len(uses) > len(table.classes) + 1:
        return []
    ((name, count),) = uses.most_common(1)
    return [path for path in table.classes if count > 1 and posixpath.basename(path) == name]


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
