"""List a data set's unreadable images, sketches without a photo, and duplicates."""

import argparse
from contextlib import suppress

import xxhash

from .._arrays import Ints
from .._catalog.checking import unreadable
from .._catalog.opening import open_files
from .._progress import progress_bar
from .._sources.source import Source
from .._system.faults import passing_faults
from .._system.limits import default_threads
from .._system.parallel import in_parallel
from .._table.narrow import without_photo
from .._text import printable
from .shared import add_source_arguments

add_arguments = add_source_arguments


def run(options: argparse.Namespace) -> int:
    source = open_files(options.path, options.layout, options.class_column, cache=None)
    table = source.table
    progress = progress_bar("decoding", len(table))
    errors = unreadable(source, None, table.records, default_threads(), progress.advance)
    orphans = table.select(without_photo(table)).keys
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


def _duplicates(source: Source) -> list[list[str]]:
    def digests(records: Ints) -> dict[int, bytes]:
        found = {}
        for record in records.tolist():
            with suppress(OSError), passing_faults(f"read {source.describe(record)}"):
                if data := source.read(record):
                    found[record] = xxhash.xxh3_128_digest(data)
        return found

    table, groups = source.table, dict[bytes, list[str]]()
    progress = progress_bar("comparing", len(table))
    for records, found in in_parallel(digests, table.records, default_threads()):
        for record, digest in found.items():
            groups.setdefault(digest, []).append(table.keys[record])
        progress.advance(len(records))
    return [keys for keys in groups.values() if len(keys) > 1]
