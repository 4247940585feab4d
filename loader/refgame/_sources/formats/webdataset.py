"""WebDataset's shards: tar files whose members are `<sample>.<field>`."""

import json
import os
import re
import tarfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from typing import IO, Any, NamedTuple

import numpy as np

from ..._arrays import Ints
from ..._errors import DataError, some
from ..._runtime.stamps import Version
from ..._table.build import ONLY_CLASS, UNLABELLED, Place, build_table, numbers_first
from ..._table.column_types import column_of_cells, column_of_values
from ..._table.columns import Column, ColumnReaders, text_column
from ..._table.table import PHOTO, SKETCH
from ..account import Account
from ..conventions import NO_CLASS_COLUMN, NoImages, chosen_views, is_like_a_class, splits_of
from ..doubts import doubt_shard_names, doubt_unused_labels
from ..files import Shards
from ..leftovers import account_for, is_paperwork
from ..scan import Findings, Scan
from ..storage.tars import BY_NAME, located_members
from ..storage.tree import Tree
from ..storage.walk import extension, is_image, is_litter
from . import parquet
from .archived_folders import tar_shards
from .interface import Contents, Format

Sample = dict[str, tarfile.TarInfo]
"""Members by their field, in lower case."""
_CLASS_FIELDS = ("cls", "class", "label", "category")
_TEXT_ENDINGS = ("txt", "text", "transcript", "caption")
_NUMBER_ENDINGS = ("cls2", "index", "inx", "id", *_CLASS_FIELDS)
_PHOTO_NAMES = ("", "photo", "image", "img")
_SKETCH_FIELD = re.compile(r"ske(tch|(?![a-z]))")
_CLASS_FIELD = re.compile(r".*\.cls|(cls|class|label|category)\.(txt|text|id|index|json)")


class Label(NamedTuple):
    name: str | None
    field: str = ""
    """The member that it came from, or else `key`, of the sample's JSON."""
    key: str = ""
    passed_over: tuple[str, ...] = ()
    """Without a name, the fields and keys that a user might choose from."""


class TarShards(Shards):
    """A record's location is its shard, and its member's offset and size."""

    def rescan(self, shard: str) -> Scan:
        return _scan_shards(self.scan.root, [shard], self.scan.findings.anew())

    def read(self, record: int) -> bytes:
        _, offset, size = self.scan.locations[record].tolist()
        if size == BY_NAME:
            data = self.tree.read(self.describe(record))
            stamp = self.tree.stamp(self.path(record))
        else:
            data, stamp = self.tree.read_range(self.path(record), offset, size)
        self.require_unchanged(record, stamp)
        return data

    def version(self, record: int) -> Version | None:
        version = super().version(record)
        if version and self.scan.locations[record, 2] == BY_NAME:
            # Disk caches from refgame 0.1 may hold wrong pixels under the plain version.
            return version._replace(text=f"{version.text}\0by name")
        return version

    def columns(self) -> ColumnReaders:
        """One for each kind of text member, and one for each key of the JSON members."""
        members, class_keys = self._text_members()
        in_json = members.pop("json", None)
        readers = {name: partial(self._member_column, name, members[name]) for name in members}
        if in_json is not None:
            keys = {key: None for _, found in self._parsed(in_json, _json_object) for key in found}
            for key in keys:
                if key not in class_keys:
                    name = f"json.{key}" if key in members else key
                    readers[name] = partial(self._json_column, key, in_json)
        return readers

    def _text_members(self) -> tuple[dict[str, Ints], set[str]]:
        """For each kind of member that holds text, each record's offset and size, or zeros.

        With them come the JSON keys that gave the class.
        """
        scan = self.scan
        record_at = {(shard, at): n for n, (shard, at, _) in enumerate(scan.locations.tolist())}
        members: dict[str, Ints] = defaultdict(lambda: np.zeros((len(scan.table), 2), np.int64))
        class_keys = set()
        for shard, name in enumerate(scan.shards):
            path = os.path.join(scan.root, name)
            with self.as_scanned(path):
                for _, sample, label in _samples_of(self.tree, path, scan.findings.class_column):
                    class_keys.add(label.key)
                    places = ((shard, member.offset_data) for member in sample.values())
                    records = [record_at[place] for place in places if place in record_at]
                    if records:
                        for column, member in _text_columns(sample, label):
                            members[column][records] = member.offset_data, member.size
        return members, class_keys

    def _parsed(self, places: Ints, parse: Callable[[str], Any]) -> Iterator[tuple[int, Any]]:
        """Each record that has the member, with what it holds."""
        for path, records in groupby(np.flatnonzero(places[:, 1]).tolist(), self.path):
            with self.as_scanned(path), self.tree.open(path) as file:
                for record in records:
                    offset, size = places[record]
                    file.seek(offset)
                    try:
                        yield record, parse(file.read(size).decode("utf-8-sig"))
                    except (ValueError, RecursionError) as error:
                        raise DataError(
                            f"cannot read the text beside {self.describe(record)}: {error}"
                        ) from error

    def _member_column(self, name: str, places: Ints) -> Column:
        found = dict(self._parsed(places, lambda text: text.rstrip("\r\n")))
        texts = [found.get(record, "") for record in range(len(places))]
        if name.rpartition(".")[2] in _NUMBER_ENDINGS:
            return column_of_cells(name, [text.strip() for text in texts], self.describe)
        return text_column(texts)

    def _json_column(self, key: str, places: Ints) -> Column:
        found = dict(self._parsed(places, lambda text: _json_object(text).get(key)))
        return column_of_values(key, [found.get(record) for record in range(len(places))])


def _text_columns(sample: Sample, label: Label) -> Iterator[tuple[str, tarfile.TarInfo]]:
    described = _json_field(sample)
    for field, member in sample.items():
        if field == label.field:
            continue
        if field == described:
            yield "json", member
        elif _is_column(field):
            yield field, member


def _json_object(text: str) -> dict[str, Any]:
    found = json.loads(text)
    return found if isinstance(found, dict) else {"json": found}


def _claims(contents: Contents) -> bool:
    if not contents.may_be_shards:
        return False
    shards = tar_shards(contents.names)
    if contents.images:  # Compressed tar files beside images are taken for their backups.
        return "tar" in map(extension, shards)
    return bool(shards)


def _scan(contents: Contents, findings: Findings) -> Scan:
    root = contents.root
    account = findings.account
    shards = tar_shards(contents.names)
    if not shards:
        raise DataError(f"{root} holds no .tar files; found {some(contents.names, 3)}")
    scan = _scan_shards(root, shards, findings)
    tables = parquet.side_tables(contents.names)
    if tables and len(scan.table.classes) == 1 and _may_hold_classes(root, tables[0], findings):
        why = "only the tar files' own labels are read"
        account.leave_out(tables, why, "Pass them to with_columns")
    else:
        account.litter += len(tables)
    used = {*shards, *tables}
    account_for((name for name in contents.names if name not in used), account)
    if contents.layout == "auto":
        doubt_shard_names(root, shards, "webdataset", account)
    return scan


def _may_hold_classes(root: str, table: str, findings: Findings) -> bool:
    if not parquet.has_pyarrow():
        return True
    path = os.path.join(root, table)
    findings.watch(path)
    return any(map(is_like_a_class, parquet.column_names(findings.tree, path)))


def _scan_shards(root: str, shards: Sequence[str], findings: Findings) -> Scan:
    class_field = findings.class_column
    account = findings.account
    locations = array("q")
    splits = splits_of(root, shards)
    labelled_splits: set[str] = set()
    first_unlabelled: dict[str, str] = {}
    unused: dict[str, None] = {}
    passed_over: dict[str, None] = {}
    folders: set[str] = set()

    def placed() -> Iterator[tuple[str, Place]]:
        for number, (shard, split) in enumerate(zip(shards, splits, strict=True)):
            path = os.path.join(root, shard)
            findings.watch(path)
            for name, sample, label in _samples_of(findings.tree, path, class_field):
                try:
                    views = _views_of(sample, findings.image_column)
                except ValueError as error:
                    raise DataError(f"{path}: {error}") from None
                if not views:
                    _leave_out(shard, sample, account)
                    passed_over.update(dict.fromkeys(sample))
                    continue
                used = (*views, label.field, _json_field(sample))
                unused.update((f, None) for f in sample if f not in used and not _is_column(f))
                folders.add(name.rpartition("/")[0])
                for field, view in views.items():
                    member = sample[field]
                    key = f"{shard}/{member.name.removeprefix('./')}"
                    locations.extend((number, member.offset_data, member.size))
                    yield key, Place(label.name or UNLABELLED, f"{number} {name}", view, split)
                if label.name:
                    labelled_splits.add(split)
                else:
                    first_unlabelled.setdefault(split, key)
                    passed_over.update(dict.fromkeys(label.passed_over))

    table = build_table(placed(), numbers_first)
    found = f"the fields {some(passed_over, 10)}" if passed_over else "no other fields"
    if not len(table):
        raise NoImages(
            f"the tar files in {root} hold no images, but {found}: if one of those is the image, "
            "name it with image_column"
        )
    is_needed = class_field not in (None, "", NO_CLASS_COLUMN) and not labelled_splits
    # A whole split may lack labels, as test sets do.
    for split, key in first_unlabelled.items():
        if is_needed or split in labelled_splits:
            raise DataError(
                f"{root}/{key} has no {class_field or 'class, as others do'}. It has {found}: "
                "name one with class_column, or pass class_column=False for no classes"
            )
    advice = "To play on one that is an image, name it with image_column"
    account.leave_out(unused, "the fields {} are no photos, sketches or texts", advice, "field")
    if not labelled_splits:
        table = replace(table, classes=(ONLY_CLASS,))
        doubt_unused_labels(passed_over, f"the shards in {root}", account)
        if len(folders) > 1 or any("_ske." in key for key in table.keys):
            account.doubt(
                f"the shards in {root} give no classes or sketches, as folders and names inside a "
                "tar file mean nothing: if it is a tarred folder of images, pass layout='folders'"
            )
    located = np.array(locations).reshape(-1, 3)
    return Scan("webdataset", root, table, findings, tuple(shards), located)


def _is_column(field: str) -> bool:
    return field.rpartition(".")[2] in _TEXT_ENDINGS + _NUMBER_ENDINGS


def _leave_out(shard: str, sample: Sample, account: Account) -> None:
    names = [f"{shard}/{member.name}" for member in sample.values()]
    data = [name for name in names if not is_paperwork(name)]
    account.litter += len(names) - len(data)
    advice = "If one is the image, name its field with image_column"
    account.leave_out(data, "their samples have no image", advice, "member")


def _samples_of(
    tree: Tree, path: str, class_field: str | None
) -> Iterator[tuple[str, Sample, Label]]:
    try:
        with tree.open(path) as file:
            samples: dict[str, Sample] = defaultdict(dict)
            for member in located_members(file, path):
                *folders, name = member.name.removeprefix("./").split("/")
                if member.isdir() or any(map(is_litter, (*folders, name))):
                    continue
                if not member.isfile():
                    raise ValueError(f"{member.name} is a link; run tar with --dereference")
                stem, _, field = name.partition(".")
                sample = samples["/".join([*folders, stem])]
                if field.lower() in sample:
                    raise ValueError(f"{member.name} is in it twice")
                sample[field.lower()] = member
            for stem, fields in samples.items():
                for name, sample in _with_whole_names(stem, fields):
                    yield name, sample, _label_of(sample, class_field, partial(_text, file, sample))
    except (OSError, ValueError, RecursionError, tarfile.TarError) as error:
        raise DataError(f"cannot read {path} as a tar file: {error}") from error


def _text(file: IO[bytes], sample: Sample, field: str) -> str:
    file.seek(sample[field].offset_data)
    return file.read(sample[field].size).decode("utf-8-sig").strip()


def _with_whole_names(name: str, sample: Sample) -> Iterator[tuple[str, Sample]]:
    """A name ends at its first dot, unless what follows has fields of its own.

    So `a.v1.jpg`, `a.v1.cls`, `a.v2.jpg` and `a.v2.cls` are the samples `a.v1` and `a.v2`.
    """
    if all("." in field for field in sample):
        parts: dict[str, Sample] = defaultdict(dict)
        for field, member in sample.items():
            part, _, rest = field.partition(".")
            parts[part][rest] = member
        has_roles = len(parts) > 1 and any(part in (*_PHOTO_NAMES, "input") for part in parts)
        if not has_roles and all(_is_sample(part, fields) for part, fields in parts.items()):
            for part, fields in parts.items():
                yield from _with_whole_names(f"{name}.{part}", fields)
            return
    yield name, sample


def _is_sample(part: str, fields: Sample) -> bool:
    has_both = len({_is_picture(field) for field in fields}) == 2
    return has_both and not _SKETCH_FIELD.match(part)


@lru_cache(1024)
def _is_picture(field: str) -> bool:
    return is_image(f"sample.{field}")


def _chosen_fields(sample: Sample, image_column: str) -> dict[str, int]:
    views = {}
    names = {field: member.name.lower() for field, member in sample.items()}
    for wanted, view in chosen_views(image_column.lower()).items():
        named = [wanted] if wanted in sample else []
        named += [field for field in names if names[field].endswith(f".{wanted}")]
        named += [field for field in names if _is_picture(field) and f".{wanted}." in names[field]]
        if named:
            views[named[0]] = view
    return {field: views[field] for field in sample if field in views}


def _views_of(sample: Sample, image_column: str | None) -> dict[str, int]:
    """The fields that are the sample's photo and sketches. Raises `ValueError` if in doubt."""
    if image_column:
        return _chosen_fields(sample, image_column)
    fields = list(filter(_is_picture, sample))
    others = [field for field in fields if not _SKETCH_FIELD.match(field)]
    photos = [f for f in others if len(others) == 1 or f.rpartition(".")[0] in _PHOTO_NAMES]
    if len(others) > 1 and not photos:
        photos = [field for field in others if field.startswith("input.")]
    if len(photos) != 1:  # Masks and depth maps come in these, beside a JPEG or PNG.
        photos = [f for f in photos or others if not f.endswith(("pbm", "pgm", "pnm", "ppm"))]
    if others and len(photos) != 1:
        raise ValueError(
            f"{some([sample[field].name for field in others])} are one sample, as a sample's "
            "name ends at its first dot, and it is unclear which is its photo: name one of "
            f"{some(others)} with image_column, or pass layout='flat' if each is an item"
        )
    return {f: PHOTO if f in photos else SKETCH for f in fields if f in photos or f not in others}


def _json_field(sample: Sample) -> str | None:
    """`json`, or else the only field like `meta.json`."""
    found = ["json"] if "json" in sample else [f for f in sample if f.endswith(".json")]
    return found[0] if len(found) == 1 else None


def _label_of(sample: Sample, class_field: str | None, text: Callable[[str], str]) -> Label:
    """From a member, a key of the JSON member, or a member like `label.txt`. `text` reads one."""
    if class_field == NO_CLASS_COLUMN:
        return Label(None)
    names = (class_field,) if class_field else _CLASS_FIELDS
    for name in names:
        field = name.lower()
        if field in sample:
            return Label(text(field) or None, field)
    described = _json_field(sample)
    values = _json_value(text(described), is_required=described == "json") if described else None
    keys = values if isinstance(values, dict) else {}
    for name in names:
        if keys.get(name) is not None:
            return Label(str(keys[name]), key=name)
    if class_field:
        wanted = class_field.lower()
        fields = [f for f, member in sample.items() if member.name.lower().endswith(f".{wanted}")]
        fields = fields or [f for f in sample if f.startswith(f"{wanted}.") and _is_text(f)]
    else:
        fields = list(filter(_CLASS_FIELD.fullmatch, sample))
    if len(fields) == 1:
        value = _json_value(text(fields[0])) if fields[0].endswith(".json") else text(fields[0])
        if isinstance(value, str | int):
            return Label(str(value) or None, fields[0])
    return Label(None, passed_over=(*(f for f in sample if not _is_picture(f)), *keys))


@lru_cache(1024)
def _is_text(field: str) -> bool:
    return field.rpartition(".")[2] in (*_TEXT_ENDINGS, *_NUMBER_ENDINGS, "json")


def _json_value(text: str, is_required: bool = False) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        if is_required:
            raise
        return None


FORMAT = Format(("webdataset",), _claims, _scan, TarShards)
