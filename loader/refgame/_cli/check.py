"""List a data set's unreadable images, sketches without a photo, and duplicates."""

import argparse
from contextlib import suppress

import torch
import xxhash

from .._arrays import Ints
from .._runtime.faults import passing_faults
from .._runtime.limits import default_threads
from .._runtime.progress import progress_bar
from .._runtime.threads import in_parallel
from .._sources.checking import unreadable
from .._sources.formats.array_files import ArrayFiles
from .._sources.opening import open_source
from .._sources.source import ImageSource
from .._text import printable
from .shared import add_source_arguments

add_arguments = add_source_arguments


def run(options: argparse.Namespace) -> int:
    source = open_source(
        options.path, options.layout, options.class_column, None, image_column=options.image_column
    )
    if source.making == "copied":
        return _check_arrays(source)
    table = source.table
    progress = progress_bar("decoding", len(table))
    errors = unreadable(source, None, table.records, default_threads(), progress.advance)
    orphans = table.select(source.orphans(table)).keys
    duplicates = _duplicates(source)
    for _, message in sorted(errors.items()):
        print(printable(message))
    for key in orphans:
        print(f"a sketch without its photo: {printable(key)}")
    for keys in duplicates:
        print(f"identical: {printable(' = '.join(keys))}")
    print(
        f"{len(table):,} images: {len(errors):,} unreadable, {len(orphans):,} without a photo, "
        f"{sum(len(keys) - 1 for keys in duplicates):,} duplicates"
    )
    return 1 if errors or orphans else 0


def _check_arrays(source: ArrayFiles) -> int:
    keys, groups, bad = source.table.keys, dict[bytes, list[str]](), list[str]()
    for records, rows in source.in_chunks():
        is_finite = torch.from_numpy(rows).view(source.dtype).isfinite().all(dim=1)
        bad += [keys[record] for record in records[~is_finite.numpy()].tolist()]
        for record, row in zip(records.tolist(), rows, strict=True):
            groups.setdefault(xxhash.xxh3_128_digest(row.tobytes()), []).append(keys[record])
    for key in bad:
        print(f"NaN or infinity: {printable(key)}")
    for same in (same for same in groups.values() if len(same) > 1):
        print(f"identical: {printable(' = '.join(same))}")
    print(f"{len(keys):,} rows: {len(bad):,} not finite, {len(keys) - len(groups):,} duplicates")
    return 1 if bad else 0


def _duplicates(source: ImageSource) -> list[list[str]]:
    def digests(records: Ints) -> dict[int, bytes]:
        found = {}
        for record in records.tolist():
            with suppress(OSError), passing_faults(f"read {source.describe(record)}"):
                if data := source.read(record):
                    found[record] = xxhash.xxh3_128_digest(data)
        return found

    table, groups = source.table, dict[bytes, list[str]]()
    progress = progress_bar("comparing", len(table))
    threads = max(default_threads(), source.reads_at_once)
    for records, found in in_parallel(digests, table.records, threads):
        for record, digest in found.items():
            groups.setdefault(digest, []).append(table.keys[record])
        progress.advance(len(records))
    return [keys for keys in groups.values() if len(keys) > 1]
