"""Tells what kind of data set a path holds, and scans it."""

import os
from collections import Counter
from functools import partial
from importlib import import_module
from typing import cast

from .._errors import DataError, OptionError, some
from .._table.columns import ColumnReaders
from .containers.archive import is_tar
from .containers.packed import files_at, tar_shards
from .files import FileSource, ImageFiles, Shards
from .folder import scan_images
from .layouts import LAYOUTS
from .leftovers import account_for
from .manifest import scan_manifest
from .scan import Findings, Scan
from .tree import Tree
from .walk import IMAGE_EXTENSIONS, extension, is_image

# Each layout of shards, with its files' extension and its source. The module of the layout's name
# has that class and a `scan_shards`. It is imported at first use, since it may need an extra.
_SHARDS = {"webdataset": ("tar", "TarShards"), "parquet": ("parquet", "ParquetShards")}
_SHARD_EXTENSIONS = {layout: suffix for layout, (suffix, _) in _SHARDS.items()}
# The module `<layout>_columns` of each has a `columns_of`.
_WITH_COLUMNS = ("manifest", "parquet", "webdataset")
_MOST_ILLUSTRATIONS = 20
LAYOUT_NAMES = ("auto", *LAYOUTS, "manifest", *_SHARD_EXTENSIONS)


def scan(tree: Tree, path: str, layout: str, class_column: str | None) -> Scan:
    findings = Findings(tree)
    if tree.kind(path) in (None, "dead link"):
        raise DataError(f"{path} does not exist")
    if found := files_at(path, layout, findings):
        root, names = found
    elif layout == "manifest" or (layout == "auto" and extension(path) in ("csv", "tsv")):
        return scan_manifest(path, class_column, findings)
    elif is_tar(path) or extension(path) == "parquet":
        root, names = os.path.dirname(path), [os.path.basename(path)]
    else:
        raise DataError(
            f"{path} is not a folder, a CSV manifest, a .parquet, a .zip or a .tar file"
        )
    if layout == "manifest":
        raise DataError(f"layout='manifest' takes the path of the CSV file, not the folder {path}")

    counts = Counter(map(extension, names))
    if layout == "auto":
        # A few pictures may illustrate a set of shards, and an archive may lie beside its images.
        images = sum(counts[suffix] for suffix in IMAGE_EXTENSIONS)
        if not images:
            counts["tar"] = len(tar_shards(names))
        for name, suffix in _SHARD_EXTENSIONS.items():
            if counts[suffix] and images <= _MOST_ILLUSTRATIONS:
                layout = name
    if suffix := _SHARD_EXTENSIONS.get(layout, ""):
        shards = [name for name in names if extension(name) == suffix]
        if not (shards := tar_shards(names) if suffix == "tar" else shards):
            raise DataError(f"{path} holds no .{suffix} files")
        account_for(sorted(set(names) - set(shards)), findings.account)
        scan_shards = import_module(f".{layout}", __package__).scan_shards
        return cast(Scan, scan_shards(root, shards, class_column, findings))

    if class_column is not None:
        raise OptionError(f"class_column is for manifests and shards, but {path} holds image files")
    supported = ", ".join(sorted(IMAGE_EXTENSIONS))
    if not (keys := list(filter(is_image, names))):
        seen = f"; found {some(names, 3)}" if names else ""
        raise DataError(f"{path} holds no images ({supported}) or shards{seen}")
    scanned = scan_images(root, keys, layout, findings)
    others = (name for name in names if not is_image(name))
    unread = (name for name in others if os.path.join(root, name) not in findings.watched)
    account_for(unread, findings.account)
    return scanned


def source_of(scan: Scan, path: str, class_column: str | None) -> FileSource:
    source: FileSource = ImageFiles(scan, path)
    if scan.shards:
        module = import_module(f".{scan.layout}", __package__)
        shards: Shards = getattr(module, _SHARDS[scan.layout][1])(scan, path)
        shards.rescan = partial(_scan_shard, shards.tree, scan.root, scan.layout, class_column)
        source = shards
    source.class_column = class_column
    if scan.layout in _WITH_COLUMNS:
        source.find_columns = _find_columns
    return source


def _find_columns(source: FileSource) -> ColumnReaders:
    module = import_module(f".{source.layout}_columns", __package__)
    return cast(ColumnReaders, module.columns_of(source))


def _scan_shard(tree: Tree, root: str, layout: str, class_column: str | None, shard: str) -> Scan:
    scan_shards = import_module(f".{layout}", __package__).scan_shards
    return cast(Scan, scan_shards(root, [shard], class_column, Findings(tree)))
