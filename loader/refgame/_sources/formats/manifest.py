"""A text file that lists a data set's images: CSV with a header, or lines of `path label`."""

import csv
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple

from ..._errors import DataError, some, warn
from ..._table.build import ONLY_CLASS, Place, numbers_first
from ..._table.column_types import column_of_cells
from ..._table.columns import Column, ColumnReaders
from ..._table.table import VIEWS, composed
from ..._text import SEPARATORS, fields_of_line, separator_of
from ..conventions import IMAGES_FOLDER, NO_CLASS_COLUMN, NO_VALUE, plain_name
from ..files import ImageFiles
from ..scan import Findings, Scan, scan_listed
from ..storage.walk import IMAGE_EXTENSIONS, extension, is_image, is_litter
from .delimited import LINES_TO_SEARCH, Header, Row, find_header, header_in, read_rows
from .folders import folder_doubts
from .interface import Contents, Format

_EXTENSIONS = ("csv", "tsv", "txt", "lst", "list")
_NAMES_OF_ROLES = {
    "path": ("path", "file", "filename", "file_name", "filepath", "image"),
    "class": ("class", "label", "category"),
    "instance": ("instance",),
    "view": ("view",),
    "split": ("split",),
}
_OPTIONS_OF_ROLES = {"path": "image_column", "class": "class_column"}
_LIKE_A_PATH = re.compile(r"(image|img|photo|file)[_ ]?(file)?[_ ]?(path|name|id)?s?|path|id", re.I)
_LIKE_A_ROLE = re.compile("instance|view|split|subset|domain|modality|partition")
_PATH_END = re.compile(rf"\.({'|'.join(sorted(IMAGE_EXTENSIONS))})(?=[\s\",;|]|$)", re.IGNORECASE)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# The folder where the paths start is the one that holds the files of these first rows.
_ROWS_TO_LOOK_FOR = 50


class _Manifest(NamedTuple):
    path: str
    header: Header
    roles: dict[str, int]
    """The place of the column that has each role."""
    rows: Iterator[Row]


class ManifestImages(ImageFiles):
    """The manifest is read again when a user asks for its other columns."""

    def columns(self) -> ColumnReaders:
        with self.as_scanned(self.opened):
            manifest = _read(self.opened, self.scan.findings.anew())
        header = manifest.header
        places: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(header.names):
            if name and at not in manifest.roles.values():
                places[name].append(at)
        if places and header.separator != " ":
            _warn_of_stray_quotes(self.opened, self.tree.lines(self.opened), header.separator)
        return {name: partial(self._column, name, places[name]) for name in places}

    def _column(self, name: str, places: list[int]) -> Column:
        path = self.opened
        if len(places) > 1:
            raise DataError(f"{path} has several columns called {name!r}")
        findings = self.scan.findings.anew()
        with self.as_scanned(path):
            manifest = _read(path, findings)
            by_file = dict(_located(manifest, findings))
        rows = self.by_record(by_file, path)
        cells = [row.cells[places[0]] if places[0] < len(row.cells) else "" for row in rows]
        separator = manifest.header.separator
        return column_of_cells(name, cells, lambda at: f"{path}, line {rows[at].line}", separator)


def _claims(contents: Contents) -> bool:
    return contents.is_file and extension(contents.path) in _EXTENSIONS


def _scan(contents: Contents, findings: Findings) -> Scan:
    if not contents.is_file:
        lists = [name for name in contents.names if extension(name) in _EXTENSIONS]
        raise DataError(
            f"layout='manifest' takes the path of the CSV file, not the folder {contents.path}, "
            f"which holds {some(lists) or 'none'}"
        )
    return scan_manifest(contents.path, findings)


def scan_manifest(path: str, findings: Findings) -> Scan:
    findings.watch(path)
    manifest = _read(path, findings)
    has_only_paths = manifest.header.names == ["#1"]
    has_instances = "instance" in manifest.roles
    places: dict[str, Place] = {}
    first_blank_instance = None
    for file, row in _located(manifest, findings):
        values = {role: row.cells[at] for role, at in manifest.roles.items()}
        if has_only_paths and findings.class_column != NO_CLASS_COLUMN:
            values["class"] = posixpath.dirname(values["path"].replace("\\", "/")) or ONLY_CLASS
        try:
            if file in places:
                raise ValueError(f"{values['path']!r} is listed twice")
            places[file] = _place(values)
        except ValueError as error:
            raise DataError(f"{path}, line {row.line}: {error}") from None
        if has_instances and places[file].instance is None:
            first_blank_instance = first_blank_instance or row.line
    if not places:
        raise DataError(f"{path} lists no images")

    scan = scan_listed("manifest", os.path.dirname(path), places, numbers_first, findings)
    if has_only_paths and any(folder_doubts(scan.root, scan.table, "folders")):
        findings.account.doubt(
            f"{path} has no labels, so the folders {some(scan.table.classes)} count as classes: "
            "add labels, or pass class_column=False"
        )
    if not has_instances:
        return replace(scan, is_unpaired=len(set(scan.table.views.tolist())) > 1)
    advice = "give each sketch its photo's instance, class and split"
    if first_blank_instance:
        advice = f"the instance is blank in {path}, line {first_blank_instance}, so {advice}"
    return replace(scan, pairing_advice=advice)


def _place(values: dict[str, str]) -> Place:
    for role in ("class", "split"):
        if role in values and values[role].lower() in NO_VALUE:
            raise ValueError(f"the {role} is missing; got {values[role]!r}")
    view = values.get("view", "photo").lower()
    if view not in VIEWS:
        raise ValueError(f"the view must be photo or sketch; got {values['view']!r}")
    instance = values.get("instance", "")
    return Place(
        class_name=plain_name(values.get("class", ONLY_CLASS)),
        instance=None if instance.lower() in NO_VALUE else plain_name(instance),
        view=VIEWS.index(view),
        split=composed(values.get("split", "").lower()),
    )


def _read(path: str, findings: Findings) -> _Manifest:
    lines = findings.tree.lines(path)
    wanted = findings.image_column
    path_names = (wanted.lower(),) if wanted else _NAMES_OF_ROLES["path"]
    header = find_header(lines, lambda name: name.lower() in path_names)
    if not header:
        header, path_names = _unusual_header(lines)
        if not header:
            return _read_without_header(path, lines, findings)
        if wanted:
            raise DataError(f"{path} has no column {wanted!r}, only {some(header.names, 20)}")
    roles = _roles_by_name(path, header, path_names, findings)
    return _Manifest(path, header, roles, read_rows(path, lines, header, list(roles.values())))


def _unusual_header(lines: list[str]) -> tuple[Header | None, tuple[str, ...]]:
    """A header that calls the paths something else, with the names of the likely columns."""
    numbered = enumerate(lines[:LINES_TO_SEARCH], start=1)
    filled = [(number, line) for number, line in numbered if line.strip(",; \t")]
    for (number, line), (_, below) in pairwise(filled):
        if _PATH_END.search(line):
            return None, ()
        candidate = header_in(line, number)
        names = candidate.names
        cells = fields_of_line(below, candidate.separator)
        if line.startswith("#") or len(names) != len(cells) or sum(map(bool, names)) < 2:
            continue
        above_images = [name.lower() for at, name in enumerate(names) if is_image(cells[at])]
        if above_images:
            return candidate, ("path", *above_images)

    # No cell ends as an image's name does, so the rows may hold ids.
    header = find_header(lines, _LIKE_A_PATH.fullmatch)
    if not header:
        return None, ()
    likely = [name.lower() for name in header.names if _LIKE_A_PATH.fullmatch(name)]
    likelier = [name for name in likely if name != "id"]
    return header, ("path", *(likelier or likely))


def _roles_by_name(
    path: str, header: Header, path_names: tuple[str, ...], findings: Findings
) -> dict[str, int]:
    class_column = findings.class_column
    names = [name.lower() for name in header.names]
    where = f"{path}, line {header.line}"
    names_of_roles = _NAMES_OF_ROLES | {"path": path_names}
    if class_column:
        names_of_roles["class"] = (class_column.lower(),)
    roles = {}
    for role, choices in names_of_roles.items():
        # A role's first name wins. Without that, only one of its others may be there.
        found = [at for at, name in enumerate(names) if name == choices[0]]
        found = found or [at for at, name in enumerate(names) if name in choices]
        if len(found) > 1:
            option = _OPTIONS_OF_ROLES.get(role)
            advice = f"Choose one with {option}" if option else "Rename all but one"
            rivals = some([header.names[at] for at in found])
            raise DataError(f"{where}: several columns could be the {role}: {rivals}. {advice}")
        if found:
            roles[role] = found[0]

    unused = [name for at, name in enumerate(header.names) if name and at not in roles.values()]
    if "class" not in roles and class_column != NO_CLASS_COLUMN and (class_column or unused):
        raise DataError(
            f"{where}: no column is called {' or '.join(names_of_roles['class'])}; name one of "
            f"{some(unused or header.names, 20)} with class_column, or pass class_column=False"
        )
    doubtful = [name.lower() for name in unused if _LIKE_A_ROLE.search(name.lower())]
    if doubtful:
        findings.account.doubt(
            f"{path}: {some(doubtful)} are plain columns: only instance, view and split shape games"
        )
    return roles


def _read_without_header(path: str, lines: list[str], findings: Findings) -> _Manifest:
    # A line that starts with `#` is a comment, unless it names an image.
    lines = ["" if line.startswith("#") and not _PATH_END.search(line) else line for line in lines]
    filled = [at for at, line in enumerate(lines) if line.strip(SEPARATORS + ' "')]
    if not filled:
        raise DataError(f"{path} lists no images")
    top = [lines[at] for at in filled[:LINES_TO_SEARCH]]
    skipped = next((count for count, line in enumerate(top) if _PATH_END.search(line)), 0)
    if skipped == 0 and len(top) > 1 and _starts_like_a_header(top[0]):
        skipped = 1
    above = [line.strip() for line in top[:skipped]]
    titles = [line for line in above if not _starts_like_a_header(line) and not line.isdecimal()]
    findings.account.leave_out(titles, "they name no image", unit="line")
    filled = filled[skipped:]

    separator, cells = _model_row([lines[at] for at in filled[:2]])
    header = Header([f"#{n + 1}" for n in range(len(cells))], separator, filled[0])
    roles = _roles_by_place(path, header.names, cells, findings)
    if separator == " ":
        rows = _rows_by_spaces(path, lines, filled, len(cells))
    else:
        rows = read_rows(path, lines, header, list(roles.values()))
    return _Manifest(path, header, roles, rows)


def _starts_like_a_header(line: str) -> bool:
    return bool(_LIKE_A_PATH.fullmatch(line.split()[0]))


def _model_row(first_two: list[str]) -> tuple[str, list[str]]:
    """The separator and the cells of the row that all others must resemble."""
    first = first_two[0].rstrip(SEPARATORS + " ")
    if is_image(first.strip('"')):
        # A first row that lacks its label must not make the file a list of paths alone.
        first = first_two[-1].rstrip(SEPARATORS + " ")
    # A path may hold any separator, so the character after its end tells most.
    end = _PATH_END.search(first)
    after_path = first[end.end() :] if end else ""
    telling = after_path.lstrip('" ')[:1] if after_path.strip('"') else first
    if not any(separator in telling for separator in SEPARATORS):
        return " ", _cells_by_spaces(first)
    separator = separator_of(telling)
    return separator, fields_of_line(first, separator)


def _roles_by_place(
    path: str, names: list[str], cells: list[str], findings: Findings
) -> dict[str, int]:
    """The first column with an image is the path, and the first of the others is the class."""
    class_column = findings.class_column
    with_images = (name for name, cell in zip(names, cells, strict=True) if is_image(cell))
    path_column = findings.image_column or next(with_images, "#1")
    others = [name for name in names if name != path_column]
    if path_column not in names or class_column not in (None, "", NO_CLASS_COLUMN, *others):
        missing = class_column if path_column in names else path_column
        raise DataError(
            f"{path} has no column {missing!r}. Its first row is {some(cells, 20)}: "
            f"without a header, these are {some(names)}"
        )
    roles = {"path": names.index(path_column)}
    if others and class_column != NO_CLASS_COLUMN:
        roles["class"] = names.index(class_column or others[0])
    if len(others) > 1 and not class_column:
        findings.account.doubt(
            f"{path} has no header, and its column {others[0]} is taken for the class: pass "
            f"class_column={others[0]!r}, or one of {some(others[1:])}"
        )
    return roles


def _rows_by_spaces(path: str, lines: list[str], filled: list[int], width: int) -> Iterator[Row]:
    for at in filled:
        cells = _cells_by_spaces(lines[at])
        if len(cells) != width:
            raise DataError(
                f"{path}, line {at + 1}: expected {width} fields, as in the first row, "
                f"but found {some(cells)}"
            )
        yield Row(at + 1, cells)


def _cells_by_spaces(line: str) -> list[str]:
    """A path may hold spaces, and so may a label that is not a number."""
    line = line.rstrip(SEPARATORS + " ").replace('"', "").strip()
    end = _PATH_END.search(line)
    if end:
        path = line[: end.end()]
        rest = line[end.end() :].split()
        return [path, *rest] if all(map(_NUMBER.fullmatch, rest)) else [path, " ".join(rest)]
    # An id without an extension, followed by numbers or else by one word.
    words = line.split()
    last_text = max((at for at, word in enumerate(words) if not _NUMBER.fullmatch(word)), default=0)
    words_in_id = max(1, min(last_text + 1, len(words) - 1))
    return [" ".join(words[:words_in_id]), *words[words_in_id:]]


def _warn_of_stray_quotes(path: str, lines: list[str], separator: str) -> None:
    """In `"Stop" sign`, CSV drops the quotes. An open one takes in the lines below it."""
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    text = (padding.sub('"', line) + "\n" for line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    sound_lines = 0
    try:
        for _ in reader:
            sound_lines = reader.line_num
    except csv.Error:
        warn(
            f"{path}, line {sound_lines + 1}: a cell starts with a quote but does not end with "
            "one, so it is not read as written. Put it in quotes, and double those inside it"
        )


def _located(manifest: _Manifest, findings: Findings) -> Iterator[tuple[str, Row]]:
    """Each row with its image's whole path."""
    finder = _FileFinder(findings)
    path_at = manifest.roles["path"]
    first_rows = list(islice(manifest.rows, _ROWS_TO_LOOK_FOR))
    if not first_rows:
        return
    row = first_rows[0]
    try:
        folder = finder.start_of(manifest.path, [row.cells[path_at] for row in first_rows])
        for row in chain(first_rows, manifest.rows):
            yield finder.find(folder, row.cells[path_at]), row
    except ValueError as error:
        advice = ""
        if row is first_rows[0] and len(row.cells) > 1:
            advice = f". If another of {some(row.cells)} is the image, name it with image_column"
        raise DataError(f"{manifest.path}, line {row.line}: {error}{advice}") from None


class _FileFinder:
    """Finds files by either Unicode form of their accents, and ids without their extensions.

    A missing file with an image's extension fails only when it is read.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._tree = findings.tree
        self._names: dict[str, dict[str, str]] = {}
        self._stems: dict[str, dict[str, list[str]]] = {}

    def find(self, folder: str, written: str) -> str:
        """Raises `ValueError`."""
        path = self._tree.resolve(folder, written.replace("\\", "/"))
        if "\0" not in path:
            if is_image(path) or self._tree.kind(path) == "file":
                return self._as_on_disk(path)
            found = self._with_extensions(path)
            if len(found) == 1:
                return found[0]
            if found:
                raise ValueError(f"{written!r} could be any of {some(found)}: add its extension")
        raise ValueError(f"{written!r} is not an image file in {folder}, even with an extension")

    def start_of(self, listing: str, written: Sequence[str]) -> str:
        """The folder where a list's paths start: its own, unless none of `written` is there.

        Then it is one inside that, or the folder above, or that one's `images`.
        """
        folder, name = os.path.split(listing)
        if any(self._exists(folder, path) for path in written):
            return folder
        above = os.path.dirname(folder)
        choices = [*self._folders(folder), above, *filter(_is_for_images, self._folders(above))]
        counts = {inner: sum(self._exists(inner, path) for path in written) for inner in choices}
        most = max(counts.values())
        if not most:
            return folder
        best = [inner for inner, count in counts.items() if count == most]
        # `train.csv` lists `train` or `train_images`, where `test` may have the same names.
        words = _words(name.rpartition(".")[0])
        named = [inner for inner in best if words & _words(os.path.basename(inner))]
        best = named or list(filter(_is_for_images, best)) or best
        if len(best) > 1:
            raise ValueError(f"its files are in each of {some(best)}: put one before each path")
        return best[0]

    def _exists(self, folder: str, written: str) -> bool:
        path = self._tree.resolve(folder, written.replace("\\", "/"))
        if "\0" in path:
            return False
        is_there = self._tree.kind(self._as_on_disk(path)) == "file"
        return is_there or (not is_image(path) and bool(self._with_extensions(path)))

    def _folders(self, folder: str) -> list[str]:
        names = sorted(name for name in self._listed(folder).values() if not is_litter(name))
        paths = (os.path.join(folder, name) for name in names if not is_image(name))
        return [path for path in paths if self._tree.kind(path) == "folder"]

    def _with_extensions(self, path: str) -> list[str]:
        folder, stem = os.path.split(path)
        folder = self._as_on_disk(folder)
        if folder not in self._stems:
            self._stems[folder] = defaultdict(list)
            for name in sorted(filter(is_image, self._listed(folder).values())):
                self._stems[folder][composed(name).rpartition(".")[0]].append(name)
        return [os.path.join(folder, name) for name in self._stems[folder].get(composed(stem), ())]

    def _as_on_disk(self, path: str) -> str:
        if path.isascii() or self._tree.kind(path):
            return path
        folder, name = os.path.split(path)
        folder = self._as_on_disk(folder)
        return os.path.join(folder, self._listed(folder).get(composed(name), name))

    def _listed(self, folder: str) -> dict[str, str]:
        """A folder's names as they are on disk, by their composed forms."""
        if folder not in self._names:
            self._findings.watch(folder)
            try:
                present = self._tree.entries(folder) if self._tree.kind(folder) == "folder" else []
            except PermissionError:
                present = []
            self._names[folder] = {composed(entry): entry for entry, _ in present}
        return self._names[folder]


def _is_for_images(folder: str) -> bool:
    return bool(IMAGES_FOLDER.fullmatch(os.path.basename(folder)))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower())) - {"labels", "label", "annotations"}


FORMAT = Format(("manifest",), _claims, _scan, ManifestImages)
