"""List a data set's unreadable images, sketches without a photo, and duplicates."""

import argparse
from contextlib import suppress

import xxhash

from .._arrays import Ints
from .._catalog.narrow import without_photo
from .._catalog.scan import Files
from .._loader.opening import open_files
from .._progress import progress_bar
from .._store.checking import unreadable
from .._system.limits import default_threads
from .._system.parallel import in_parallel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the data set")
    parser.add_argument("--layout", default="auto", help="default: detected")
    parser.add_argument("--class-column", metavar="NAME", help="of a manifest or of shards")


def run(options: argparse.Namespace) -> int:
    origin = open_files(options.path, options.layout, options.class_column, cache=None)
    table = origin.files.scan.table
    progress = progress_bar("decoding", len(table))
    errors = unreadable(origin, table.records, default_threads(), progress.advance)
    orphans = table.select(without_photo(table)).keys
    duplicates = _duplicates(origin.files)
    for _, message in sorted(errors.items()):
        print(message)
    for key in orphans:
        print(f"a sketch without its photo: {key}")
    for keys in duplicates:
        print(f"identical: {' = '.join(keys)}")
    print(
        f"{len(table):,} images: {len(errors):,} unreadable, {len(orphans):,} without a photo, "
        f"{sum(len(keys) - 1 for keys in duplicates):,} duplicates"
    )
    return 1 if errors or orphans else 0


def _duplicates(files: Files) -> list[list[str]]:
    def digests(records: Ints) -> dict[int, bytes]:
        found = {}
        for record in records.tolist():
            with suppress(OSError):
                if data := files.read(record):
                    found[record] = xxhash.xxh3_128_digest(data)
        return found

    table, groups = files.scan.table, dict[bytes, list[str]]()
    progress = progress_bar("comparing", len(table))
    for records, found in in_parallel(digests, table.records, default_threads()):
        for record, digest in found.items():
            groups.setdefault(digest, []).append(table.keys[record])
        progress.advance(len(records))
    return [keys for keys in groups.values() if len(keys) > 1]
