"""Tells what kind of data set a path holds, and scans it."""

import os
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import cast

from .._errors import DataError, OptionError, some
from .._table.columns import ColumnReaders
from .containers.archive import archive_stem, is_tar
from .containers.packed import files_at, tar_shards
from .conventions import NoImages, doubt_shard_names, is_like_a_class
from .files import FileSource, ImageFiles, Shards
from .folder import scan_images
from .layouts import LAYOUTS
from .leftovers import account_for, advice_for
from .manifest import scan_manifest
from .scan import Findings, Scan
from .tree import Tree
from .walk import IMAGE_EXTENSIONS, extension, is_image

# Each layout of shards, with its files' extension and its source. The module of the layout's name
# has that class and a `scan_shards`. It is imported at first use, since it may need an extra.
_SHARDS = {"webdataset": ("tar", "TarShards"), "parquet": ("parquet", "ParquetShards")}
# The module `<layout>_columns` of each has a `columns_of`.
_WITH_COLUMNS = ("manifest", "parquet", "webdataset")
_MOST_ILLUSTRATIONS = 20
LAYOUT_NAMES = ("auto", *LAYOUTS, "manifest", *_SHARDS)


def scan(
    tree: Tree, path: str, layout: str, class_column: str | None, image_column: str | None = None
) -> Scan:
    findings = Findings(tree, image_column)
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

    if layout in _SHARDS:
        return _scan_shards(root, names, layout, class_column, findings)
    keys, refusals = list(filter(is_image, names)), list[NoImages]()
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
    scanned = _scan_images(root, keys, names, layout, class_column, findings)
    others = (name for name in names if not is_image(name))
    unread = (name for name in others if os.path.join(root, name) not in findings.watched)
    account_for(unread, findings.account)
    return scanned


def _scan_images(
    root: str,
    keys: list[str],
    names: list[str],
    layout: str,
    class_column: str | None,
    findings: Findings,
) -> Scan:
    for option, value in (("class_column", class_column), ("image_column", findings.image_column)):
        if value is not None:
            raise OptionError(
                f"{option} is for manifests and shards, but {root} holds image files: "
                "open their manifest itself, or pass layout='flat' for no classes"
            )
    return scan_images(root, keys, layout, findings)


def _shards(names: list[str], layout: str) -> list[str]:
    suffix = _SHARDS[layout][0]
    return tar_shards(names) if suffix == "tar" else [n for n in names if extension(n) == suffix]


def _likely_shards(names: list[str], images: list[str]) -> Iterator[str]:
    """The layouts to try in turn. Compressed tar files beside images are taken for backups."""
    tars, tables = _shards(names, "webdataset"), _shards(names, "parquet")
    if tables and (find_spec("pyarrow") or _side_tables(tables, tars) != tables):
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
    scan_shards = import_module(f".{layout}", __package__).scan_shards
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
    from .parquet import column_names

    findings.watch(path := os.path.join(root, table))
    return any(map(is_like_a_class, column_names(findings.tree, path)))


def source_of(scan: Scan, path: str, class_column: str | None) -> FileSource:
    source: FileSource = ImageFiles(scan, path)
    if scan.shards:
        module = import_module(f".{scan.layout}", __package__)
        shards: Shards = getattr(module, _SHARDS[scan.layout][1])(scan, path)
        shards.rescan = partial(
            _scan_shard, scan.findings.anew(), scan.root, scan.layout, class_column
        )
        source = shards
    source.class_column = class_column
    if scan.layout in _WITH_COLUMNS:
        source.find_columns = _find_columns
    return source


def _find_columns(source: FileSource) -> ColumnReaders:
    module = import_module(f".{source.layout}_columns", __package__)
    return cast(ColumnReaders, module.columns_of(source))


def _scan_shard(
    findings: Findings, root: str, layout: str, class_column: str | None, shard: str
) -> Scan:
    scan_shards = import_module(f".{layout}", __package__).scan_shards
    return cast(Scan, scan_shards(root, [shard], class_column, findings.anew()))
