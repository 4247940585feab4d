"""Scans and reads WebDataset shards: tar files whose members are `<sample>.<field>`."""

import json
import os
import tarfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from .._errors import DataError, some
from .._system.stamps import Version
from .._table.build import ONLY_CLASS, Place, build_table, numbers_first, split_in
from .._table.table import PHOTO, SKETCH
from .containers.tars import BY_NAME, located_members
from .files import Shards
from .scan import Findings, Scan
from .tree import Tree
from .walk import is_image, is_litter

CLASS_FIELDS = ("cls", "class", "label", "category")
_PHOTO_FIELDS = ("", "photo", "image", "img")
_Sample = dict[str, tarfile.TarInfo]


class TarShards(Shards):
    def read(self, record: int) -> bytes:
        _, offset, size = self.scan.locations[record].tolist()
        if size == BY_NAME:
            data, stamp = self.tree.read(self.describe(record)), self.tree.stamp(self.path(record))
        else:
            data, stamp = self.tree.read_range(self.path(record), offset, size)
        self.require_unchanged(record, stamp)
        return data

    def version(self, record: int) -> Version | None:
        version = super().version(record)
        if version and self.scan.locations[record, 2] == BY_NAME:
            # refgame 0.1 may have cached wrong pixels for a sparse member.
            return version._replace(text=f"{version.text}\0by name")
        return version


def scan_shards(
    root: str, shards: Sequence[str], class_field: str | None, findings: Findings
) -> Scan:
    locations = array("q")
    first_key: dict[bool, str] = {}
    extras: dict[str, None] = {}
    folders: set[str] = set()

    def placed() -> Iterator[tuple[str, Place]]:
        for number, shard in enumerate(shards):
            findings.watch(path := os.path.join(root, shard))
            split = split_in(shard)
            for name, sample, class_name in samples_of(findings.tree, path, class_field):
                for member, view in _images(path, sample, extras):
                    key = f"{shard}/{member.name.removeprefix('./')}"
                    first_key.setdefault(class_name is None, key)
                    folders.add(name.rpartition("/")[0])
                    locations.extend((number, member.offset_data, member.size))
                    yield key, Place(class_name or ONLY_CLASS, f"{number} {name}", view, split)

    table = build_table(placed(), numbers_first)
    if not len(table):
        raise DataError(f"the tar files in {root} hold no images")
    if True in first_key and (class_field or False in first_key):
        raise DataError(f"{root}/{first_key[True]} has no {class_field or 'class, as others do'}")
    if extras:
        findings.account.doubt(f"left out of the shards in {root}: the fields {some(extras)}")
    if True in first_key and (len(folders) > 1 or any("_ske." in key for key in table.keys)):
        findings.account.doubt(
            f"the shards in {root} give no classes or sketches, as folders and names inside a tar "
            "file mean nothing: if it is a packed folder of images, pass layout='folders'"
        )
    located = np.array(locations).reshape(-1, 3)
    return Scan("webdataset", root, table, findings, tuple(shards), located)


def _images(
    path: str, sample: _Sample, extras: dict[str, None]
) -> list[tuple[tarfile.TarInfo, int]]:
    """The sample's photo and sketches. Other images, such as masks, are noted in `extras`."""
    fields = [field for field, member in sample.items() if is_image(member.name)]
    others = [field for field in fields if not field.startswith("ske")]
    photos = [f for f in others if len(others) == 1 or f.rpartition(".")[0] in _PHOTO_FIELDS]
    if others and len(photos) != 1:
        raise DataError(
            f"{path}: {some([sample[field].name for field in others])} are one sample, as a "
            "sample's name ends at its first dot, and it is unclear which is its photo"
        )
    extras.update(dict.fromkeys(field for field in others if field not in photos))
    kept = (field for field in fields if field in photos or field.startswith("ske"))
    return [(sample[field], PHOTO if field in photos else SKETCH) for field in kept]


def samples_of(
    tree: Tree, path: str, class_field: str | None
) -> Iterator[tuple[str, _Sample, str | None]]:
    try:
        with tree.open(path) as file:
            samples: dict[str, _Sample] = defaultdict(dict)
            for member in located_members(file, path):
                *folders, name = member.name.removeprefix("./").split("/")
                if member.isdir() or any(map(is_litter, (*folders, name))):
                    continue
                if not member.isfile():
                    raise ValueError(f"{member.name} is a link; pack it with --dereference")
                stem, _, field = name.partition(".")
                sample = samples["/".join([*folders, stem])]
                if sample.setdefault(field.lower(), member) is not member:
                    raise ValueError(f"{member.name} is in it twice")
            for name, sample in samples.items():
                yield name, sample, _class_of(file, sample, class_field)
    except (OSError, ValueError, RecursionError, tarfile.TarError) as error:
        raise DataError(f"cannot read {path} as a tar file: {error}") from error


def _class_of(file: IO[bytes], sample: _Sample, class_field: str | None) -> str | None:
    def text(field: str) -> str:
        file.seek(sample[field].offset_data)
        return file.read(sample[field].size).decode("utf-8-sig").strip()

    names = (class_field,) if class_field else CLASS_FIELDS
    for name in names:
        if name.lower() in sample:
            return text(name.lower()) or None
    if "json" in sample and isinstance(fields := json.loads(text("json")), dict):
        return next((str(fields[name]) for name in names if fields.get(name) is not None), None)
    return None
