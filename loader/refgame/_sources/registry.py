"""Tells what kind of data set a path holds, and scans it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import cast

from .._errors import BackendError, DataError, OptionError, some
from .._runtime.faults import raise_if_passing
from .._table.columns import ColumnReaders
from .conventions import (
    NoImages,
    doubt_configurations,
    doubt_shard_names,
    doubt_unused_labels,
    is_like_a_class,
    split_in,
)
from .files import FileSource, ImageFiles, Shards
from .formats.archived_folders import files_at, tar_shards
from .formats.folder import has_sketches, scan_images
from .formats.layouts import LAYOUTS
from .formats.manifest import MANIFEST_EXTENSIONS, scan_manifest
from .formats.metadata import is_metadata, read_all, scan_metadata
from .leftovers import account_for, advice_for
from .scan import Findings, Scan
from .storage.archive import archive_stem, is_tar
from .storage.tree import Tree
from .storage.walk import IMAGE_EXTENSIONS, extension, is_image

# Each layout of shards, with its files' extension and its source. The module of the layout's name
# has that class and a `scan_shards`. It is imported at first use, since it may need an extra.
_SHARDS = {"webdataset": ("tar", "TarShards"), "parquet": ("parquet", "ParquetShards")}
# The module `<layout>_columns` of each has a `columns_of`.
_WITH_COLUMNS = ("manifest", "parquet", "webdataset")
_MOST_ILLUSTRATIONS = 20
LAYOUT_NAMES = ("auto", *LAYOUTS, "manifest", "metadata", *_SHARDS)


def scan(
    tree: Tree, path: str, layout: str, class_column: str | None, image_column: str | None = None
) -> Scan:
    findings = Findings(tree, image_column)
    if tree.kind(path) in (None, "dead link"):
        raise DataError(f"{path} does not exist")
    if found := files_at(path, layout, findings):
        root, names = found
    elif layout == "manifest" or (layout == "auto" and extension(path) in MANIFEST_EXTENSIONS):
        return scan_manifest(path, class_column, findings)
    elif is_metadata(path) and layout != "parquet":
        if extension(path) == "parquet":
            with suppress(NoImages):
                return scan(tree, path, "parquet", class_column, image_column)
        return scan(tree, os.path.dirname(path), "metadata", class_column, image_column)
    elif is_tar(path) or extension(path) == "parquet":
        root, names = os.path.dirname(path), [os.path.basename(path)]
    else:
        raise DataError(
            f"{path} is not a folder, a manifest (.csv, .txt), a .parquet, a .zip or a .tar file: "
            "if it lists images, pass layout='manifest'. Files of arrays (.npy, .npz, .h5, .pt, "
            ".safetensors) must be local, and outside any archive"
        )
    if layout == "manifest":
        lists = some([name for name in names if extension(name) in MANIFEST_EXTENSIONS])
        raise DataError(
            f"layout='manifest' takes the path of the CSV file, not the folder {path}, "
            f"which holds {lists or 'none'}"
        )

    if layout in _SHARDS:
        return _scan_shards(root, names, layout, class_column, findings)
    keys, others, refusals = list[str](), list[str](), list[NoImages]()
    for name in names:
        (keys if is_image(name) else others).append(name)
    # A few pictures may illustrate a set of shards, and an archive may lie beside its images.
    if layout == "auto" and len(keys) <= _MOST_ILLUSTRATIONS:
        for likely in _likely_shards(names, keys):
            try:
                scanned = _scan_shards(root, names, likely, class_column, findings.branch())
            except NoImages as refusal:
                refusals.append(refusal)
            else:
                doubt_shard_names(root, scanned.shards, likely, scanned.findings.account)
                return scanned
    if not keys:
        supported = ", ".join(sorted(IMAGE_EXTENSIONS))
        seen = f"; found {some(names, 3)}{advice_for(names)}" if names else ""
        raise DataError(
            ". And ".join(map(str, refusals))
            or f"{path} holds no images ({supported}) or shards{seen}"
        )
    scanned = _scan_images(root, keys, others, layout, class_column, findings)
    unread = (name for name in others if os.path.join(root, name) not in findings.watched)
    account_for(unread, scanned.findings.account)
    return scanned


def _scan_images(
    root: str,
    keys: list[str],
    others: list[str],
    layout: str,
    class_column: str | None,
    findings: Findings,
) -> Scan:
    """By their folders, unless metadata files give their classes."""
    listings = tuple(filter(is_metadata, others))
    is_asked = bool(class_column or findings.image_column)
    if layout == "metadata" or (layout == "auto" and listings and is_asked):
        if not listings:
            raise DataError(f"{root} holds no metadata.csv, metadata.jsonl or metadata.parquet")
        files = read_all(root, listings, findings)
        return replace(scan_metadata(root, keys, files, class_column, findings), metadata=listings)
    if class_column is not None or findings.image_column:
        raise OptionError(
            f"{'image' if class_column is None else 'class'}_column is for manifests and shards, "
            f"but {root} holds image files: open their list itself, or pass layout='flat' for no "
            "classes"
        )
    try:
        files = read_all(root, listings, findings)
        has_classes = any(file.class_column(None) for file in files)
        if layout == "auto" and has_classes and not has_sketches(keys):
            scanned = scan_metadata(root, keys, files, None, findings.branch())
            in_splits = [name for name in listings if split_in(name)]
            doubt_configurations(root, in_splits, "metadata", scanned.findings.account)
            return replace(scanned, metadata=listings)
    except (DataError, BackendError) as error:
        raise_if_passing(error, f"scan {root}")
        advice = "Mend it, or open it by its own path"
        findings.account.leave_out(listings, f"{{}} cannot be used: {error}", advice)
        files, listings = [], ()
    if layout == "auto":
        columns = {column: None for file in files for column in file.columns}
        doubt_unused_labels(columns, f"the metadata in {root}", findings.account)
    return replace(scan_images(root, keys, layout, findings), metadata=listings)


def _shards(names: list[str], layout: str) -> list[str]:
    suffix = _SHARDS[layout][0]
    return tar_shards(names) if suffix == "tar" else [n for n in names if extension(n) == suffix]


def _likely_shards(names: list[str], images: list[str]) -> Iterator[str]:
    """The layouts to try in turn. Compressed tar files beside images are taken for backups."""
    tars, tables = _shards(names, "webdataset"), _shards(names, "parquet")
    beside = {*_side_tables(tables, tars), *filter(is_metadata, tables if images else ())}
    if tables and (find_spec("pyarrow") or beside != set(tables)):
        yield "parquet"
    if tars and (not images or "tar" in map(extension, tars)):
        yield "webdataset"


def _side_tables(names: list[str], tars: list[str]) -> list[str]:
    """img2dataset repeats the JSON members of `00000.tar` in `00000.parquet`."""
    twins = {f"{archive_stem(name)}.parquet" for name in tars}
    return [name for name in names if name in twins]


def _scan_shards(
    root: str, names: list[str], layout: str, class_column: str | None, findings: Findings
) -> Scan:
    if not (shards := _shards(names, layout)):
        raise DataError(f"{root} holds no .{_SHARDS[layout][0]} files; found {some(names, 3)}")
    scan_shards = import_module(f".formats.{layout}", __package__).scan_shards
    scanned = cast(Scan, scan_shards(root, shards, class_column, findings))
    used = set(shards)
    if not scanned.shards:  # The Parquet files give only the paths of their images.
        start = len(os.path.join(root, ""))
        used.update(os.path.join(scanned.root, key)[start:] for key in scanned.table.keys)
    elif layout == "webdataset" and (sides := _side_tables(names, shards)):
        used.update(sides)
        if len(scanned.table.classes) > 1 or not _may_hold_classes(root, sides[0], findings):
            findings.account.litter += len(sides)
        else:
            why, advice = "only the tar files' own labels are read", "Pass them to with_columns"
            findings.account.leave_out(sides, why, advice)
    account_for((name for name in names if name not in used), findings.account)
    return scanned


def _may_hold_classes(root: str, table: str, findings: Findings) -> bool:
    if not find_spec("pyarrow"):
        return True
    from .formats.parquet import column_names

    findings.watch(path := os.path.join(root, table))
    return any(map(is_like_a_class, column_names(findings.tree, path)))


def source_of(scan: Scan, path: str, class_column: str | None) -> FileSource:
    source: FileSource = ImageFiles(scan, path)
    if scan.shards:
        module = import_module(f".formats.{scan.layout}", __package__)
        shards: Shards = getattr(module, _SHARDS[scan.layout][1])(scan, path)
        shards.rescan = partial(
            _scan_shard, scan.findings.anew(), scan.root, scan.layout, class_column
        )
        source = shards
    source.class_column = class_column
    if scan.metadata or scan.layout in _WITH_COLUMNS:
        source.find_columns = _find_columns
    return source


def _find_columns(source: FileSource) -> ColumnReaders:
    layout = "metadata" if source.scan.metadata else source.layout
    module = import_module(f".formats.{layout}_columns", __package__)
    return cast(ColumnReaders, module.columns_of(source))


def _scan_shard(
    findings: Findings, root: str, layout: str, class_column: str | None, shard: str
) -> Scan:
    scan_shards = import_module(f".formats.{layout}", __package__).scan_shards
    return cast(Scan, scan_shards(root, [shard], class_column, findings.anew()))
