"""Tells what kind of data set a path holds, and scans it."""

import os
from collections import Counter

from .._errors import DataError, OptionError, some
from .folder import scan_images
from .layouts import LAYOUTS
from .manifest import scan_manifest
from .scan import Files, Findings, Folder, Scan
from .walk import IMAGE_EXTENSIONS, UNSUPPORTED_IMAGE_EXTENSIONS, extension, is_image, list_files
from .webdataset import TarShards, scan_tars

_SHARD_EXTENSIONS = {"webdataset": "tar", "parquet": "parquet"}
_MOST_ILLUSTRATIONS = 20
LAYOUT_NAMES = ("auto", *LAYOUTS, "manifest", *_SHARD_EXTENSIONS)


def scan(path: str, layout: str, class_column: str | None) -> Scan:
    findings = Findings()
    if os.path.isdir(path):
        root, names = path, list_files(path, findings)
    elif not os.path.exists(path):
        raise DataError(f"{path} does not exist")
    elif layout == "manifest" or (layout == "auto" and extension(path) in ("csv", "tsv")):
        return scan_manifest(path, class_column, findings)
    elif extension(path) in _SHARD_EXTENSIONS.values():
        root, names = os.path.dirname(path), [os.path.basename(path)]
    else:
        raise DataError(
            f"{path} is not a folder, a CSV manifest, a .parquet or an unpacked .tar file"
        )
    if layout == "manifest":
        raise DataError(f"layout='manifest' takes the path of the CSV file, not the folder {path}")

    counts = Counter(map(extension, names))
    if layout == "auto":
        # A few pictures may illustrate a set of shards, and an archive may lie beside its images.
        images = sum(counts[suffix] for suffix in IMAGE_EXTENSIONS)
        for name, suffix in _SHARD_EXTENSIONS.items():
            if counts[suffix] and images <= _MOST_ILLUSTRATIONS:
                layout = name
    if suffix := _SHARD_EXTENSIONS.get(layout, ""):
        if not (shards := [name for name in names if extension(name) == suffix]):
            raise DataError(f"{path} holds no .{suffix} files")
        if loose := list(filter(is_image, names)):
            findings.notes.append(f"left out of {root}, as its shards are the data: {some(loose)}")
        if layout == "webdataset":
            return scan_tars(root, shards, class_column, findings)
        from .parquet import scan_parquet

        return scan_parquet(root, shards, class_column, findings)

    if class_column is not None:
        raise OptionError(f"class_column is for manifests and shards, but {path} holds image files")
    supported = ", ".join(sorted(IMAGE_EXTENSIONS))
    if not (keys := list(filter(is_image, names))):
        found = f"; found {some(names, 3)}" if names else ""
        raise DataError(f"{path} holds no images ({supported}) or shards{found}")
    if counts.keys() & UNSUPPORTED_IMAGE_EXTENSIONS:
        others = [name for name in names if extension(name) in UNSUPPORTED_IMAGE_EXTENSIONS]
        findings.notes.append(
            f"left out of {root}, as they are none of {supported}: {some(others)}"
        )
    return scan_images(root, keys, layout, findings)


def files_of(scan: Scan, path: str) -> Files:
    if not scan.shards:
        return Folder(scan, path)
    if scan.layout == "webdataset":
        return TarShards(scan, path)
    from .parquet import ParquetShards

    return ParquetShards(scan, path)
