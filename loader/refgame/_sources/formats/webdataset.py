"""Scans and reads WebDataset shards: tar files whose members are `<sample>.<field>`."""

import os
import tarfile
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO

import numpy as np

from ..._errors import DataError, some
from ..._runtime.stamps import Version
from ..._table.build import ONLY_CLASS, UNLABELLED, Place, build_table, numbers_first
from ..account import Account
from ..conventions import NO_CLASS_COLUMN, NoImages, doubt_unused_labels, splits_of
from ..files import Shards
from ..leftovers import is_paperwork
from ..scan import Findings, Scan
from ..storage.tars import BY_NAME, located_members
from ..storage.tree import Tree
from ..storage.walk import is_litter
from .samples import (
    NUMBER_ENDINGS,
    TEXT_ENDINGS,
    Label,
    Sample,
    json_field,
    label_of,
    views_of,
    with_whole_names,
)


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
    locations, account = array("q"), findings.account
    splits = splits_of(root, shards)
    labelled: set[str] = set()
    first_unlabelled: dict[str, str] = {}
    unused: dict[str, None] = {}
    passed_over: dict[str, None] = {}
    folders: set[str] = set()

    def placed() -> Iterator[tuple[str, Place]]:
        for number, (shard, split) in enumerate(zip(shards, splits, strict=True)):
            findings.watch(path := os.path.join(root, shard))
            for name, sample, label in samples_of(findings.tree, path, class_field):
                try:
                    views = views_of(sample, findings.image_column)
                except ValueError as error:
                    raise DataError(f"{path}: {error}") from None
                if not views:
                    _leave_out(shard, sample, account)
                    passed_over.update(dict.fromkeys(sample))
                    continue
                used = (*views, label.field, json_field(sample))
                unused.update((f, None) for f in sample if f not in used and not is_column(f))
                folders.add(name.rpartition("/")[0])
                for field, view in views.items():
                    member = sample[field]
                    key = f"{shard}/{member.name.removeprefix('./')}"
                    locations.extend((number, member.offset_data, member.size))
                    yield key, Place(label.name or UNLABELLED, f"{number} {name}", view, split)
                if label.name:
                    labelled.add(split)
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
    is_needed = class_field not in (None, "", NO_CLASS_COLUMN) and not labelled
    for split, key in first_unlabelled.items():  # A whole split may lack them, as test sets do.
        if is_needed or split in labelled:
            raise DataError(
                f"{root}/{key} has no {class_field or 'class, as others do'}. It has {found}: "
                "name one with class_column, or pass class_column=False for no classes"
            )
    advice = "To play on one that is an image, name it with image_column"
    account.leave_out(unused, "the fields {} are no photos, sketches or texts", advice, "field")
    if not labelled:
        table = replace(table, classes=(ONLY_CLASS,))
        doubt_unused_labels(passed_over, f"the shards in {root}", account)
        if len(folders) > 1 or any("_ske." in key for key in table.keys):
            account.doubt(
                f"the shards in {root} give no classes or sketches, as folders and names inside a "
                "tar file mean nothing: if it is a packed folder of images, pass layout='folders'"
            )
    located = np.array(locations).reshape(-1, 3)
    return Scan("webdataset", root, table, findings, tuple(shards), located)


def is_column(field: str) -> bool:
    return field.rpartition(".")[2] in TEXT_ENDINGS + NUMBER_ENDINGS


def _leave_out(shard: str, sample: Sample, account: Account) -> None:
    names = [f"{shard}/{member.name}" for member in sample.values()]
    data = [name for name in names if not is_paperwork(name)]
    account.litter += len(names) - len(data)
    advice = "If one is the image, name its field with image_column"
    account.leave_out(data, "their samples have no image", advice, "member")


def samples_of(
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
                    raise ValueError(f"{member.name} is a link; pack it with --dereference")
                stem, _, field = name.partition(".")
                sample = samples["/".join([*folders, stem])]
                if sample.setdefault(field.lower(), member) is not member:
                    raise ValueError(f"{member.name} is in it twice")
            for stem, fields in samples.items():
                for name, sample in with_whole_names(stem, fields):
                    yield name, sample, label_of(sample, class_field, partial(_text, file, sample))
    except (OSError, ValueError, RecursionError, tarfile.TarError) as error:
        raise DataError(f"cannot read {path} as a tar file: {error}") from error


def _text(file: IO[bytes], sample: Sample, field: str) -> str:
    file.seek(sample[field].offset_data)
    return file.read(sample[field].size).decode("utf-8-sig").strip()
