"""WebDataset's shards: tar files whose members are `<sample>.<field>`."""

import json
import os
import pickle
import tarfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import IO, Any

import numpy as np

from ..._errors import DataError, some
from ..._runtime.stamps import Version
from ..._table.build import ONLY_CLASS
from ..._table.table import PHOTO, SKETCH
from ..conventions import NoImages, splits_of
from ..doubts import doubt_shard_names
from ..files import Shards
from ..leftovers import account_for, is_paperwork
from ..roles import (
    Field,
    Options,
    find_roles,
    image_views,
    is_like_a_class,
    is_sketch,
    matching,
    named,
)
from ..scan import Findings, Scan
from ..sheets import Cells, Items, Sheet, Sheets
from ..storage.tars import BY_NAME, located_members
from ..storage.walk import extension, is_image, is_litter
from . import parquet
from .archived_folders import tar_shards
from .interface import Contents, Format

Sample = dict[str, tarfile.TarInfo]
"""Members by their field, in lower case."""
# The endings that WebDataset decodes as texts and as numbers.
_TEXTS = ("txt", "text", "transcript", "caption")
_NUMBERS = ("cls", "cls2", "index", "inx", "id")
_BYTES_KEPT_FOR_A_SAMPLE = 64


class TarShards(Shards):
    """A record's location is its shard, and its member's offset and size."""

    def rescan(self, shard: str, findings: Findings) -> Scan:
        return _scan_shards(self.scan.root, [shard], findings)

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


class _Shard:
    """One pass over a tar file. Each sample that has an image is a row."""

    def __init__(self, path: str, findings: Findings) -> None:
        self.path = path
        self.size = 0
        self.images: list[tuple[tarfile.TarInfo, int, int]] = []
        """Each with its row and its view."""
        self.strays: list[Sample] = []
        self.unused: dict[str, None] = {}
        self.faults: dict[str, str] = {}
        self._findings = findings
        self._members: dict[str, dict[int, Any]] = defaultdict(dict)
        self._keys: dict[str, dict[int, Any]] = defaultdict(dict)
        try:
            with findings.tree.open(path) as file:
                for sample in _samples_of(file, path):
                    self._add(sample, file)
        except DataError:
            raise
        except (OSError, ValueError, RecursionError, tarfile.TarError) as error:
            raise DataError(f"cannot read {path} as a tar file: {error}") from error

    def _add(self, sample: Sample, file: IO[bytes]) -> None:
        try:
            views = _views_of(tuple(sample), self._findings.image_column)
        except DataError:
            pictures = [field for field in sample if is_image(f"sample.{field}")]
            raise DataError(
                f"{self.path}: {some([sample[field].name for field in pictures])} are one sample, "
                "as a sample's name ends at its first dot, and it is unclear which is its photo: "
                f"name one of {some(pictures)} with image_column, or pass layout='flat' if each "
                "is an item"
            ) from None
        if not views:
            self.strays.append(sample)
            return
        for field, member in sample.items():
            if field in views:
                self.images.append((member, self.size, views[field]))
            elif _is_text(field, self._findings.class_column or ""):
                file.seek(member.offset_data)
                self._add_text(field, file.read(member.size), member.name)
            else:
                self.unused[field] = None
        self.size += 1

    def _add_text(self, field: str, data: bytes, name: str) -> None:
        is_json = field.rpartition(".")[2] == "json"
        try:
            text = data.decode("utf-8-sig")
            value = json.loads(text) if is_json else text.rstrip("\r\n")
        except ValueError as error:
            if is_json:
                raise ValueError(f"{name}: {error}") from None
            # Games that need no captions can still be played.
            self.faults[field] = f"cannot read {self.path}/{name}: {error}"
            value = None
        if isinstance(value, dict) and not any(self.size in self._keys.get(k, ()) for k in value):
            for key, inner in value.items():
                self._keys[key][self.size] = inner
        else:
            self._members[field][self.size] = value

    def values(self) -> dict[str, list[Any]]:
        """Each kind of text member, and each key of the JSON members."""
        rows = range(self.size)
        values: dict[str, list[Any]] = {
            field: list(map(found.get, rows)) for field, found in self._members.items()
        }
        for field, texts in values.items():
            ending = field.rpartition(".")[2]
            if ending != "json" and (ending not in _TEXTS or named("class", [field])):
                values[field] = Cells([(text or "").strip() for text in texts])
        for key, found in self._keys.items():
            values[f"json.{key}" if key in self._members else key] = list(map(found.get, rows))
        return values

    def sheet(self) -> Sheet:
        """Only short values are kept, as all shards' captions together may not fit in memory."""
        fields = []
        for name, values in self.values().items():
            kept = pickle.dumps(values)
            if (
                len(kept) <= _BYTES_KEPT_FOR_A_SAMPLE * (self.size + 100)
                and name not in self.faults
            ):
                fields.append(Field(name, partial(pickle.loads, kept)))
            else:
                again = partial(_read_again, self.path, self._findings, name)
                fields.append(Field(name, again, is_costly=True))
        names = {row: member.name for member, row, _ in self.images}
        return Sheet(self.path, self.size, fields, list(names.values()), "member")


def _read_sheet(path: str, findings: Findings) -> Sheet:
    return _Shard(path, findings).sheet()


def _read_again(path: str, findings: Findings, name: str) -> list[Any]:
    shard = _Shard(path, findings)
    if name in shard.faults:
        raise DataError(shard.faults[name])
    return shard.values()[name]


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
    return any(is_like_a_class(field.name) for field in parquet.read_sheet(path, findings).fields)


def _scan_shards(root: str, shards: Sequence[str], findings: Findings) -> Scan:
    account = findings.account
    keys = []
    numbers = array("q")  # Each item's shard, offset, size, row and view.
    files = []
    unused: dict[str, None] = {}
    stray_fields: dict[str, None] = {}
    folders = set()
    count = 0
    for number, (name, split) in enumerate(zip(shards, splits_of(root, shards), strict=True)):
        findings.watch(os.path.join(root, name))
        shard = _Shard(os.path.join(root, name), findings)
        for member, row, view in shard.images:
            inner = member.name.removeprefix("./")
            keys.append(f"{name}/{inner}")
            folders.add(inner.rpartition("/")[0])
            numbers.extend((number, member.offset_data, member.size, count + row, view))
        for sample in shard.strays:
            stray_fields |= dict.fromkeys(sample)
            data = [f"{name}/{m.name}" for m in sample.values() if not is_paperwork(m.name)]
            account.litter += len(sample) - len(data)
            advice = "If one is the image, name its field with image_column"
            account.leave_out(data, "their samples have no image", advice, "member")
        files.append(shard.sheet()._replace(split=split))
        unused |= shard.unused
        count += shard.size
    if not keys:
        raise NoImages(
            f"the tar files in {root} hold no images, but the fields {some(stray_fields, 10)}: "
            "if one of those is the image, name it with image_column"
        )
    advice = "To play on one that is an image, name it with image_column"
    account.leave_out(unused, "the fields {} are no photos, sketches or texts", advice, "field")

    sheets = Sheets(files)
    options = Options(None, findings.class_column)
    roles = find_roles(sheets.fields.values(), options, f"the WebDataset in {root}")
    found = np.array(numbers).reshape(-1, 5)
    items = Items(keys, found[:, 3], found[:, 4], sheets.splits())
    scan = sheets.scan("webdataset", root, items, roles, findings)
    if scan.table.classes == (ONLY_CLASS,) and (len(folders) > 1 or "_ske." in "".join(keys)):
        account.doubt(
            f"the shards in {root} give no classes or sketches, as folders and names inside a "
            "tar file mean nothing: if it is a tarred folder of images, pass layout='folders'"
        )
    return replace(scan, shards=tuple(shards), locations=found[:, :3].copy())


def _samples_of(file: IO[bytes], path: str) -> Iterator[Sample]:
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
    for sample in samples.values():
        yield from _with_whole_names(sample)


def _with_whole_names(sample: Sample) -> Iterator[Sample]:
    """A name ends at its first dot, unless what follows has fields of its own.

    So `a.v1.jpg`, `a.v1.cls`, `a.v2.jpg` and `a.v2.cls` are the samples `a.v1` and `a.v2`.
    """
    if all("." in field for field in sample):
        parts: dict[str, Sample] = defaultdict(dict)
        for field, member in sample.items():
            part, _, rest = field.partition(".")
            parts[part][rest] = member
        has_roles = len(parts) > 1 and named("image", parts)
        if not has_roles and all(_is_sample(part, fields) for part, fields in parts.items()):
            for fields in parts.values():
                yield from _with_whole_names(fields)
            return
    yield sample


def _is_sample(part: str, fields: Sample) -> bool:
    has_both = len({is_image(f"sample.{field}") for field in fields}) == 2
    return has_both and not is_sketch(part)


@lru_cache(1024)
def _views_of(names: tuple[str, ...], image_column: str | None) -> dict[str, int]:
    """For each sample by itself, as one's photo may be a `jpg` and the next one's a `png`."""
    pictures = [name for name in names if is_image(f"sample.{name}")]
    if image_column:
        views: dict[str, int] = {}
        for place, wanted in enumerate(map(str.strip, image_column.lower().split(","))):
            found = [wanted] if wanted in names else matching(wanted, pictures)
            for name in (found or matching(wanted, names))[:1]:
                views[name] = SKETCH if place else PHOTO
        return views
    if all(map(is_sketch, pictures)):
        return dict.fromkeys(pictures, SKETCH)
    photos = [name for name in pictures if not is_sketch(name)]
    # Masks and depth maps come as Netpbm files, beside a photo of another kind.
    masks = [name for name in photos if name.endswith(("pbm", "pgm", "pnm", "ppm"))]
    if len(masks) == len(photos) - 1 and not named("image", masks):
        pictures = [name for name in pictures if name not in masks]
    return image_views([Field(name, list, holds_images=True) for name in pictures], None, "")


@lru_cache(1024)
def _is_text(field: str, class_column: str) -> bool:
    ending = field.rpartition(".")[2]
    has_role = any(named(role, [ending]) for role in ("class", "instance", "view", "split"))
    return has_role or ending in (*_TEXTS, *_NUMBERS, "json") or field == class_column.lower()


FORMAT = Format(("webdataset",), _claims, _scan, partial(TarShards, read_sheet=_read_sheet))
