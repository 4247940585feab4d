"""The steps from a path to a catalog's table."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal, cast

import numpy as np

from .._arrays import Flags
from .._errors import DataError, OptionError, ResourceError, some, warn
from .._options import instance_of, one_of, whole
from .._rows.build import Resources
from .._rows.disk_cache.folder import CacheFolder
from .._runtime.faults import passing_faults
from .._runtime.limits import default_threads
from .._table.narrow import class_names, first_of_each_class, in_classes
from .._table.table import Table
from .._text import PathLike
from .checking import unreadable
from .conventions import NO_CLASS_COLUMN
from .doubts import uneven_splits
from .files import FileSource
from .formats.array_files import ArrayFiles, holds_arrays
from .formats.array_readers import READERS
from .registry import LAYOUT_NAMES, source_of
from .scan_cache import cached_scan
from .source import Source
from .storage.locate import is_url, locate
from .storage.walk import extension

_NAMES_IN_A_WARNING = 20


def open_source(
    root: PathLike,
    layout: str,
    class_column: str | Literal[False] | None,
    cache: CacheFolder | None,
    storage_options: Mapping[str, Any] | None = None,
    image_column: str | None = None,
) -> FileSource | ArrayFiles:
    as_arrays = partial(_open_arrays, root, layout, image_column, class_column)
    is_path = isinstance(root, str | os.PathLike)
    # A folder is first taken for one of images, whose cached scan then saves listing it.
    is_folder = layout == "auto" and is_path and os.path.isdir(os.path.expanduser(root))
    if not is_folder and (arrays := as_arrays()):
        return arrays
    try:
        return _open_files(root, layout, class_column, cache, storage_options, image_column)
    except (DataError, OptionError) as error:
        may_hold_arrays = is_folder and not isinstance(error, ResourceError)
        if not (may_hold_arrays and holds_arrays(os.path.expanduser(root))):
            raise
    return cast(ArrayFiles, as_arrays())


def _open_files(
    root: PathLike,
    layout: str,
    class_column: str | Literal[False] | None,
    cache: CacheFolder | None,
    storage_options: Mapping[str, Any] | None = None,
    image_column: str | None = None,
) -> FileSource:
    if not isinstance(root, str | os.PathLike) or not os.fspath(root) or "\0" in str(root):
        raise OptionError(f"root must be a path; got {root!r}")
    one_of("layout", layout, LAYOUT_NAMES)
    if class_column is False:
        class_column = NO_CLASS_COLUMN
    for option, value in (("class_column", class_column), ("image_column", image_column)):
        if value is not None:
            instance_of(option, value, str)
    tree, path = locate(root, storage_options)
    with passing_faults(f"scan {path}"):
        scan = cached_scan(cache, tree, path, layout, class_column, image_column)
    scan.findings.account.warn(scan.root)
    return source_of(scan, path)


def _open_arrays(
    root: PathLike, layout: str, image_column: str | None, class_column: str | Literal[False] | None
) -> ArrayFiles | None:
    """None for any other kind of data set."""
    if layout not in ("auto", "arrays") or not isinstance(root, str | os.PathLike) or not root:
        return None
    if is_url(root):
        if layout == "arrays" or extension(str(root)) in READERS:
            raise OptionError("files of arrays are read in place, so download them first")
        return None
    path = os.path.abspath(os.path.expanduser(root))
    with passing_faults(f"scan {path}"):
        if layout == "auto" and not holds_arrays(path):
            return None
        if class_column is False:
            raise OptionError("class_column=False is not for arrays: use Catalog.from_arrays")
        instance_of("image_column", image_column or "", str)
        instance_of("class_column", class_column or "", str)
        source = ArrayFiles(path, image_column, class_column)
    for note in source.notes:
        warn(note)
    return source


def chosen_table(
    source: Source,
    classes: Iterable[str] | PathLike | None,
    per_class: int | None,
    on_error: str,
    resources: Resources,
    *,
    doubts_splits: bool = False,
) -> Table:
    """The part of a source's table that a catalog's options leave."""
    table = source.table
    if classes is not None:
        table = table.select(in_classes(table, class_names(classes, table)))
    if on_error == "skip" and source.making == "decoded":
        table = _without_bad_images(source, table, resources)
    source.require_photos(table)
    doubt = uneven_splits(table) if doubts_splits else None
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
    return table


def _without(table: Table, is_left_out: Flags, reason: str) -> Table:
    if not is_left_out.any():
        return table
    names = some(table.select(is_left_out).keys, _NAMES_IN_A_WARNING)
    warn(f"left out, as they {reason}: {names}")
    return table.select(~is_left_out)
