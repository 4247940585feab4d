"""The steps from a path to a catalog's table."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from .._arrays import Flags
from .._errors import DataError, OptionError, some, warn
from .._options import instance_of, one_of, whole
from .._rows.build import Resources
from .._rows.disk_cache.folder import CacheFolder
from .._runtime.faults import passing_faults
from .._runtime.limits import default_threads
from .._table.narrow import first_of_each_class, known_classes
from .._table.table import Table
from .._text import PathLike
from .box_fields import check_box_format
from .checking import unreadable
from .doubts import respelled_classes
from .formats.array_files import ArrayFiles, holds_arrays
from .registry import LAYOUT_NAMES, source_of
from .scan import Findings
from .scan_cache import cached_scan
from .source import Source
from .storage.locate import locate

_NAMES_IN_A_WARNING = 20


def open_source(
    root: PathLike,
    layout: str,
    class_column: str | Literal[False] | None,
    cache: CacheFolder | None,
    storage_options: Mapping[str, Any] | None = None,
    image_column: str | None = None,
    box_format: str | Literal[False] | None = None,
) -> Source:
    """The source for a path or a URL: of images, or of arrays."""
    if not isinstance(root, str | os.PathLike) or not os.fspath(root) or "\0" in str(root):
        raise OptionError(f"root must be a path; got {root!r}")
    if class_column is not None and class_column is not False:
        instance_of("class_column", class_column, str)
    if image_column is not None:
        instance_of("image_column", image_column, str)
    check_box_format(box_format)
    one_of("layout", layout, (*LAYOUT_NAMES, "arrays"))
    tree, path = locate(root, storage_options)
    findings = Findings(tree, image_column, class_column, box_format)
    with passing_faults(f"scan {path}"):
        if layout == "arrays" or (layout == "auto" and holds_arrays(path)):
            arrays = ArrayFiles(path, findings.options)
            arrays.account.warn(path)
            return arrays
        scan = cached_scan(cache, path, layout, findings)
    scan.findings.account.warn(scan.root)
    return source_of(scan, path)


def chosen_table(
    source: Source,
    classes: Iterable[str] | PathLike | None,
    per_class: int | None,
    on_error: str,
    resources: Resources,
) -> Table:
    """The part of a source's table that a catalog's options leave."""
    table = source.table
    if classes is not None:
        table = table.of_classes(known_classes(classes, table))
    if on_error == "skip" and source.making == "decoded":
        table = _without_bad_images(source, table, resources)
    source.require_files(table)
    source.require_photos(table)
    doubt = respelled_classes(table)
    if doubt:
        warn(doubt)
    if per_class is not None:
        table = table.select(first_of_each_class(table, whole("per_class", per_class, 1)))
    return table


def _without_bad_images(source: Source, table: Table, resources: Resources) -> Table:
    threads = resources.threads or default_threads()
    errors = unreadable(source, resources.cache, table.records, threads)
    is_bad = np.isin(table.records, list(errors))
    table = _without(table, is_bad, "cannot be read (`refgame check` tells why)")
    table = _without(table, source.orphans(table), "are sketches without a readable photo")
    if not len(table):
        raise DataError(f"no image in {source.location or 'the data set'} is usable")
    return table.of_classes(table.classes_with_items)


def _without(table: Table, is_left_out: Flags, reason: str) -> Table:
    if not is_left_out.any():
        return table
    names = some(table.select(is_left_out).keys, _NAMES_IN_A_WARNING)
    warn(f"left out, as they {reason}: {names}")
    return table.select(~is_left_out)
