"""List a data set's unreadable images, sketches without a photo, and duplicates."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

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
        options.path,
        options.layout,
        options.class_column,
        None,
        image_column=options.image_column,
        box_format=options.box_format,
    )
    if isinstance(source, ArrayFiles):
        return _check_arrays(source)
    table = source.table
    progress = progress_bar("decoding", len(table))
    errors = unreadable(source, None, table.records, default_threads(), progress.advance)
    orphans = table.select(source.orphans(table)).keys
    digests = _digests(cast(ImageSource, source.scenes.source if source.scenes else source))
    for _, message in sorted(errors.items()):
        print(printable(message))
    for key in orphans:
        print(f"a sketch without its photo: {printable(key)}")
    duplicates = _list_duplicates(digests)
    print(
        f"{len(table):,} images: {len(errors):,} unreadable, {len(orphans):,} without a photo, "
        f"{duplicates:,} duplicates"
    )
    return 1 if errors or orphans else 0


def _check_arrays(source: ArrayFiles) -> int:
    keys = source.table.keys
    digests = []
    bad = 0
    for records, rows in source.in_chunks():
        is_finite = torch.from_numpy(rows).view(source.dtype).isfinite().all(dim=1)
        for record in records[~is_finite.numpy()].tolist():
            print(f"NaN or infinity: {printable(keys[record])}")
            bad += 1
        for record, row in zip(records.tolist(), rows, strict=True):
            digests.append((keys[record], xxhash.xxh3_128_digest(row.tobytes())))
    duplicates = _list_duplicates(digests)
    print(f"{len(keys):,} rows: {bad:,} not finite, {duplicates:,} duplicates")
    return 1 if bad else 0


def _digests(source: ImageSource) -> list[tuple[str, bytes]]:
    """The key of each file that can be read, with a hash of its bytes."""

    def read(records: Ints) -> Iterator[tuple[str, bytes]]:
        for record in records.tolist():
            with suppress(OSError), passing_faults(f"read {source.describe(record)}"):
                data = source.read(record)
                if data:
                    yield table.keys[record], xxhash.xxh3_128_digest(data)

    table = source.table
    digests = []
    progress = progress_bar("comparing", len(table))
    threads = max(default_threads(), source.reads_at_once)
    for records, found in in_parallel(lambda some: list(read(some)), table.records, threads):
        digests += found
        progress.advance(len(records))
    return digests


def _list_duplicates(digests: list[tuple[str, bytes]]) -> int:
    """Prints each group of identical items, and counts all but the first of each."""
    groups = defaultdict(list)
    for key, digest in digests:
        groups[digest].append(key)
    for keys in groups.values():
        if len(keys) > 1:
            print(f"identical: {printable(' = '.join(keys))}")
    return len(digests) - len(groups)
