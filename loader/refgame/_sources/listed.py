"""Finds the image files that a list names, and holds the list against them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._errors import DataError, some
from .._table.table import PHOTO, composed
from .conventions import IMAGES_FOLDER
from .region_scan import scan_with_boxes
from .roles import Field, Roles, is_like_a_class, named
from .scan import Findings, Scan, path_order
from .sheets import Items, Sheets
from .storage.walk import is_image, is_litter

_ROWS_TO_LOOK_AT = 50
_URL = re.compile(r"(https?|ftp)://", re.IGNORECASE)


def with_paths_marked(fields: list[Field], first_row: Sequence[object]) -> list[Field]:
    """Marks the fields that name image files, by their first values or else by their names."""
    names = [field.name for field in fields]
    first = {name: str(value) for name, value in zip(names, first_row, strict=True)}
    shown = [name for name in names if is_image(first[name])]
    local = [name for name in shown if not _URL.match(first[name])]
    paths = [*named("path", names), *local] or named("id", names) or shown
    return [field._replace(holds_images=field.name in paths) for field in fields]


class Mention(NamedTuple):
    file: str
    row: int
    view: int


def scan_listed(
    layout: str,
    folder: str,
    sheets: Sheets,
    roles: Roles,
    findings: Findings,
    split_of: Callable[[str], str] | None = None,
) -> Scan:
    """The root is `folder`, or rises to hold all files. `split_of` reads a split off a key."""
    finder = Finder(findings)
    mentions = finder.mentions(sheets, roles, may_search=layout in ("manifest", "coco"))
    has_repeats = len({mention.file for mention in mentions}) < len(mentions)
    scan_images = partial(_scan_images, layout, folder, sheets, finder, mentions, split_of)
    return scan_with_boxes(scan_images, sheets, roles, findings, has_repeats=has_repeats)


def _scan_images(
    layout: str,
    folder: str,
    sheets: Sheets,
    finder: "Finder",
    mentions: list[Mention],
    split_of: Callable[[str], str] | None,
    roles: Roles,
) -> Scan:
    findings = finder.findings
    root = findings.tree.common_folder([folder, *finder.folders.values()])
    start = len(posixpath.join(root, ""))
    photos = [mention.file for mention in mentions if mention.view == PHOTO]
    first_rows = _first_rows(photos, sheets, roles)
    firsts: dict[str, Mention] = {}
    for mention in mentions:
        first = firsts.setdefault(mention.file, mention)
        if (first_rows[first.row], first.view) != (first_rows[mention.row], mention.view):
            raise DataError(
                f"{sheets.place(mention.row)}: {mention.file} is listed twice, for different "
                "instances or views. To take only one column of images, name it with image_column"
            )

    files = sorted(firsts, key=path_order)
    keys = [file[start:] for file in files]
    rows = np.array([first_rows[firsts[file].row] for file in files])
    views = np.array([firsts[file].view for file in files])
    splits = sheets.splits()
    if split_of:
        own = (split_of(file[start:]) for file in photos)
        splits = [one or other for one, other in zip(own, splits, strict=True)]
    scan = sheets.scan(layout, root, Items(keys, rows, views, splits), roles, findings)
    if len(finder.missing) == len(files):
        raise DataError(
            f"none of the images that {sheets.paths[0]} lists is in {root}: {some(keys, 3)}. "
            "Mend the paths, or name another column with image_column"
        )
    record_of = {file: record for record, file in enumerate(files)}
    return replace(
        scan,
        links=np.array([(record_of[file], row) for file, row, _ in mentions]),
        missing=tuple(sorted(record_of[file] for file in finder.missing)),
    )


def _first_rows(photos: list[str], sheets: Sheets, roles: Roles) -> list[int]:
    """For each row, the first with its photo. Rows that repeat an image must agree on its roles."""
    first_of: dict[str, int] = {}
    first_rows = [first_of.setdefault(photo, row) for row, photo in enumerate(photos)]
    if len(first_of) == len(photos):
        return first_rows
    for role, field in roles.fields.items():
        values = field.read()
        for row, first in enumerate(first_rows):
            if str(values[row]) != str(values[first]):
                advice = ". To keep both, pass class_column=False" if role == "class" else ""
                raise DataError(
                    f"{sheets.place(row)}: {photos[row]} is listed twice, with the {role} "
                    f"{values[first]!r:.80} and then {values[row]!r:.80}{advice}"
                )
    return first_rows


class Finder:
    """Finds files by either Unicode form of their accents, and ids without their extensions."""

    def __init__(self, findings: Findings) -> None:
        self.missing: set[str] = set()
        self.folders: dict[tuple[str, str], str] = {}
        """Each folder that a path has led to, by where it starts and how it is written."""
        self.findings = findings
        self._tree = findings.tree
        self._names: dict[str, dict[str, str]] = {}
        self._stems: dict[str, dict[str, list[str]]] = {}

    def mentions(self, sheets: Sheets, roles: Roles, may_search: bool = False) -> list[Mention]:
        """Row by row. Paths start at their list's folder, unless it `may_search` for another."""
        if not any(sheet.size for sheet in sheets.sheets):
            raise DataError(f"{roles.where} lists no images")
        if not roles.images:
            raise DataError(
                f"{roles.where} needs a column of the images' paths, such as `path` or "
                f"`file_name`, but has {some(sheets.fields, 20)}: name one with image_column"
            )
        columns = [(sheets.fields[name].read(), view) for name, view in roles.images.items()]
        found = []
        row = 0
        try:
            for sheet in sheets.sheets:
                folder = posixpath.dirname(sheet.path)
                if may_search:
                    folder = self._start_of(sheet.path, columns[0][0][:_ROWS_TO_LOOK_AT])
                for _ in range(sheet.size):
                    for paths, view in columns:
                        if paths[row] or view == PHOTO:  # A row may lack its sketch.
                            found.append(Mention(self._find(folder, paths[row]), row, view))
                    row += 1
        except ValueError as error:
            raise DataError(f"{sheets.place(row)}: {error}") from None
        return found

    def _find(self, start: str, value: object) -> str:
        written = "" if value is None else str(value)
        if not written or "\0" in written:
            raise ValueError(f"the image's path is missing; got {written!r}")
        if _URL.match(written):
            raise ValueError(f"{written!r} is a URL: download the images, and list their paths")
        above, slash, name = written.replace("\\", "/").rpartition("/")
        if (start, above + slash) not in self.folders:
            folder = self._tree.resolve(start, above + slash or ".")
            self.folders[start, above + slash] = self._as_on_disk(folder)
        folder = self.folders[start, above + slash]
        if name in self._listed(folder) and name.isascii() and is_image(name):
            return posixpath.join(folder, name)
        path = self._as_on_disk(posixpath.join(folder, name))
        found = [] if is_image(name) else self._with_extensions(folder, name)
        is_listed = composed(name) in self._listed(folder)
        if (is_listed or not found) and self._tree.kind(path) == "file":
            return path
        if len(found) > 1:
            raise ValueError(f"{written!r} could be any of {some(found)}: add its extension")
        if not found:
            self.missing.add(path)
        return found[0] if found else path

    def _start_of(self, listing: str, written: Sequence[object]) -> str:
        """The folder where a list's paths start: its own, unless none of `written` is there.

        Then it is one inside that, or the folder above, or that one's `images`. Or it is named like
        the list, beside or in `images`, as COCO's `val2017` is for `instances_val2017.json`.
        """
        trial = Finder(self.findings)
        trial._names = self._names

        def is_in(folder: str, path: object) -> bool:
            return bool(path) and trial._find(folder, path) not in trial.missing

        folder, name = posixpath.split(listing)
        if any(is_in(folder, path) for path in written):
            return folder
        above = posixpath.dirname(folder)
        words = _words(name.rpartition(".")[0])

        def is_alike(inner: str) -> bool:
            return bool(words & _words(posixpath.basename(inner)))

        for_images = list(filter(_is_for_images, self._inside(above)))
        further = (inner for outer in (above, *for_images) for inner in self._inside(outer))
        choices = [*self._inside(folder), above, *for_images, *filter(is_alike, further)]
        counts = {inner: sum(is_in(inner, path) for path in written) for inner in choices}
        most = max(counts.values())
        if not most:
            return folder
        best = [inner for inner, count in counts.items() if count == most]
        # `train.csv` lists `train` or `train_images`, where `test` may have the same names.
        best = list(filter(is_alike, best)) or list(filter(_is_for_images, best)) or best
        if len(best) > 1:
            raise ValueError(f"its files are in each of {some(best)}: put one before each path")
        return best[0]

    def _inside(self, folder: str) -> list[str]:
        names = sorted(name for name in self._listed(folder).values() if not is_litter(name))
        paths = (posixpath.join(folder, name) for name in names if not is_image(name))
        return [path for path in paths if self._tree.kind(path) == "folder"]

    def _with_extensions(self, folder: str, stem: str) -> list[str]:
        if folder not in self._stems:
            self._stems[folder] = defaultdict(list)
            for name in sorted(filter(is_image, self._listed(folder).values())):
                self._stems[folder][composed(name).rpartition(".")[0]].append(name)
        return [
            posixpath.join(folder, name) for name in self._stems[folder].get(composed(stem), ())
        ]

    def _as_on_disk(self, path: str) -> str:
        if path.isascii() or self._tree.kind(path):
            return path
        folder, name = posixpath.split(path)
        folder = self._as_on_disk(folder)
        return posixpath.join(folder, self._listed(folder).get(composed(name), name))

    def _listed(self, folder: str) -> dict[str, str]:
        """A folder's names as they are on disk, by their composed forms."""
        if folder not in self._names:
            self.findings.watch(folder)
            try:
                present = self._tree.entries(folder) if self._tree.kind(folder) == "folder" else []
            except PermissionError:
                present = []
            self._names[folder] = {composed(entry): entry for entry, _ in present}
        return self._names[folder]


def _is_for_images(folder: str) -> bool:
    return bool(IMAGES_FOLDER.fullmatch(posixpath.basename(folder)))


def _words(name: str) -> set[str]:
    words = set(re.findall(r"[a-z]+", name.lower())) - {"annotations"}
    return {word for word in words if not is_like_a_class(word)}
