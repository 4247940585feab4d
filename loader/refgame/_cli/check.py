"""List a data set's unreadable images, sketches without a photo, and duplicates."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from .._arrays import Flags, Ints
from .._audit.copies import NO_ORIGINAL, TINY, Marks, originals
from .._errors import warn
from .._pixels import row_format
from .._rows.producers.decoding import Decoding
from .._rows.producers.producer import Filled
from .._runtime.buffers import CPU
from .._runtime.limits import default_threads
from .._runtime.progress import progress_bar
from .._runtime.threads import in_parallel
from .._sources.checking import unreadable
from .._sources.opening import open_source
from .._sources.source import Source
from .._table.table import Table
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
    table = source.table
    # Of regions, the scenes are compared, since boxes of one scene may rightly look alike.
    images = source.scenes.source if source.scenes else source
    errors: dict[int, str] = {}
    notices: dict[str, str] = {}
    records, marks = [], []
    for filled, rows in _rows(images):
        errors |= filled.errors
        notices = {**filled.notices, **notices}
        if not len(rows):
            continue
        records.append(filled.records)
        marks.append(Marks.of(images, filled.records, rows))
        for record in filled.records[~_is_finite(rows)].tolist():
            errors[record] = f"NaN or infinity: {table.keys[record]}"
    if source.scenes:  # A box may fail in a sound scene.
        errors = unreadable(source, None, table.records, default_threads())

    for notice in notices.values():
        warn(notice)
    for _, message in sorted(errors.items()):
        print(printable(message))
    orphans = table.select(source.orphans(table)).keys
    for key in orphans:
        print(f"a sketch without its photo: {printable(key)}")
    groups = _groups_of_copies(np.concatenate(records), Marks.joined(marks)) if marks else []
    leaks = _list_duplicates(images.table, groups)

    duplicates = f"{sum(len(group) - 1 for group in groups):,} duplicates"
    if source.vectors:
        print(f"{len(table):,} rows: {len(errors):,} not finite, {duplicates}")
    else:
        bad = f"{len(errors):,} unreadable, {len(orphans):,} without a photo"
        print(f"{len(table):,} images: {bad}, {duplicates}")
    return 1 if errors or orphans or leaks else 0


def _rows(source: Source) -> Iterator[tuple[Filled, torch.Tensor]]:
    """Every record's vector or tiny image, made afresh and never taken from a cache."""
    threads = default_threads()
    producer = source.producer(row_format(TINY), Decoding("opencv", CPU, threads))
    row_type = producer.row_type

    def fill(records: Ints) -> tuple[Filled, torch.Tensor]:
        out = np.empty((len(records), row_type.nbytes), np.uint8)
        filled = producer.fill(records, out)
        return filled, torch.from_numpy(out).view(row_type.dtype)[: len(filled.records)]

    progress = progress_bar("reading", len(source.table))
    for records, found in in_parallel(fill, source.table.records, source.filling_threads(threads)):
        yield found
        progress.advance(len(records))


def _is_finite(rows: torch.Tensor) -> Flags:
    return rows.isfinite().all(dim=1).numpy()


def _groups_of_copies(records: Ints, marks: Marks) -> list[list[int]]:
    """The records of each original, and then of its copies."""
    found = originals(marks)
    first_of: dict[int, int] = {}
    copies = defaultdict(list)
    for copy in np.flatnonzero(found != NO_ORIGINAL).tolist():
        original = int(found[copy])
        first_of[copy] = first_of.get(original, original)
        copies[first_of[copy]].append(copy)
    return [records[[first, *others]].tolist() for first, others in sorted(copies.items())]


def _list_duplicates(table: Table, groups: list[list[int]]) -> int:
    """Prints each group, and counts those that lie in several splits."""
    leaks = 0
    for group in groups:
        keys = " = ".join(table.keys[record] for record in group)
        splits = [table.split_names[split] for split in np.unique(table.splits[group])]
        if len(splits) > 1:
            leaks += 1
            print(printable(f"duplicates across {' and '.join(splits)}: {keys}"))
        else:
            print(printable(f"duplicates: {keys}"))
    return leaks
