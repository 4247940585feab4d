"""Checks the boxes that `Catalog.regions` is given, and makes their source."""

from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from .._arrays import Floats, Ints
from .._errors import OptionError, some
from .._images.boxes import Boxes
from .._options import as_array, item_numbers
from .._table.table import KeyIndex, Table
from .array_table import array_table
from .regions import RegionSource
from .source import Scenes, Source


def given_regions(source: Source, part: Table, items: Any, boxes: Any, labels: Any) -> RegionSource:
    """The boxes that a user gives for some items of a part of a source."""
    if source.vectors or source.has_regions or source.making == "fetched":
        raise OptionError(
            "regions are cut from whole images: open the scenes' files, or serve a file of boxes"
        )
    scenes = _numbers(items, part)
    checked = Boxes.rounded(_checked(boxes, len(scenes)), are_shares=False)
    is_empty = (checked.values[:, 2:] <= 0).any(axis=1)
    if is_empty.any():
        numbers = some(list(map(str, np.flatnonzero(is_empty))))
        raise OptionError(f"boxes need a width and a height above 0, unlike those at {numbers}")

    keys, firsts = checked.keys(part.keys, scenes)
    table = array_table(len(keys), labels, keys=keys)
    if labels is None:
        table = replace(table, classes=part.classes, labels=part.labels[scenes])
    table = _placed_in_scenes(table, part, scenes, firsts)
    scene_of = part.records[scenes]
    return RegionSource(Scenes(source, scene_of), checked, table, _location(source, scene_of))


def _placed_in_scenes(table: Table, of_scenes: Table, scenes: Ints, firsts: Ints) -> Table:
    """Regions have their scene's view and split. Equal boxes of one class are one instance."""
    split_names, splits = np.unique(of_scenes.splits[scenes], return_inverse=True)
    return replace(
        table,
        views=of_scenes.views[scenes],
        instances=np.unique(firsts * len(table.classes) + table.labels, return_inverse=True)[1],
        split_names=tuple(of_scenes.split_names[split] for split in split_names),
        splits=splits,
    )


def _numbers(items: Any, part: Table) -> Ints:
    given = as_array("items", items)
    if given.ndim != 1 or not len(given) or given.dtype == bool:
        raise OptionError("items must hold the number or the key of each box's image")
    if given.dtype.kind not in "OUT":
        return item_numbers("items", given, len(part))
    index = KeyIndex(part.keys)
    names = given.tolist()
    found = {name: index.find(str(name)) for name in dict.fromkeys(names)}
    unknown = [str(name) for name, item in found.items() if item is None]
    if unknown:
        raise OptionError(f"the catalog lacks {some(unknown)}. Its keys are {some(part.keys, 3)}")
    return np.array([found[name] for name in names])


def _checked(boxes: Any, count: int) -> Floats:
    given = as_array("boxes", boxes)
    if given.shape != (count, 4) or given.dtype.kind not in "iuf":
        raise OptionError(
            f"boxes must be numbers of shape [{count}, 4], with x, y, width and height for each of "
            f"items; got {given.dtype} of shape {list(given.shape)}"
        )
    values = given.astype(np.float64)
    if not np.isfinite(values).all():
        raise OptionError("boxes must be finite, and have no gaps")
    if given.dtype.kind == "f" and values.max() <= 1:
        raise OptionError("boxes are in pixels, but none passes 1: multiply shares by the sides")
    return values


def _location(source: Source, scene_of: Ints) -> str:
    """Corrected boxes keep their place in the disk cache. Quite other ones get their own.

    In one place, the cache would take the rows of a larger set of boxes for stale, and drop them.
    """
    if not source.location:
        return ""
    keys = source.table.keys
    scenes = "\0".join(keys[scene] for scene in np.unique(scene_of).tolist())
    digest = xxhash.xxh3_64(scenes.encode(errors="surrogatepass"), len(scene_of).bit_length())
    return f"{source.location}#regions-{digest.hexdigest()}"
