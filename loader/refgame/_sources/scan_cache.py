"""Keeps small results whole in the disk cache: a scan, or the numbers of a `Memo`."""

import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._images.boxes import Boxes
from .._rows.disk_cache.folder import CacheFolder
from .._runtime.files import replacing
from .._runtime.stamps import Renames, stamp_of
from .._table.serialize import table_from_arrays, table_to_arrays
from .account import Account
from .registry import scan
from .scan import Findings, Regions, Scan

# Raise this whenever a change to the scanners would give another table for the same files.
_SCAN_REVISION = "4"
_KEPT_APART = ("table", "findings", "locations", "links", "regions")
"""The other fields of a `Scan` are kept as JSON."""
_OF_REGIONS = "region_"


def path_of(cache: CacheFolder, about: dict[str, str]) -> Path:
    return cache.base(about).with_suffix(f".{about['kind']}")


def load(cache: CacheFolder, about: dict[str, str]) -> dict[str, NDArray[Any]] | None:
    """The saved arrays, unless they are missing or fail their checksums."""
    # A damaged archive raises many kinds of error.
    with suppress(Exception), zipfile.ZipFile(path_of(cache, about)) as archive:
        if archive.testzip() is None:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    return None


def save(cache: CacheFolder, about: dict[str, str], arrays: Mapping[str, Any]) -> None:
    """Fails in silence: the cache of rows already warns of a folder that cannot be written."""
    with suppress(OSError):
        cache.path.mkdir(parents=True, exist_ok=True)
        cache.make_room(sum(array.nbytes + 256 for array in arrays.values()) + 1024)
        cache.describe(about)
        with replacing(path_of(cache, about), durable=False) as file:
            np.savez(file, **arrays)


def cached_scan(cache: CacheFolder | None, path: str, layout: str, findings: Findings) -> Scan:
    if cache is None:
        return scan(path, layout, findings)
    about = {
        "kind": "scan",
        "data": path,
        "layout": layout,
        "revision": _SCAN_REVISION,
        "options": repr((findings.image_column, findings.class_column, findings.box_format)),
    }
    arrays = load(cache, about)
    if arrays:
        # A damaged directory of the archive can hide a member, and a table's names may not add up.
        with suppress(KeyError, ValueError):
            saved = _scan_if_current(arrays, path_of(cache, about), findings)
            if saved:
                return saved
    findings.tree.aliases.clear()
    found = scan(path, layout, findings)
    # A file that changed just before the scan could change again and keep its stamp.
    if all(stamp.is_settled(findings.began) for stamp in found.findings.watched.values()):
        save(cache, about, _arrays_of(found))
    return found


def _arrays_of(found: Scan) -> dict[str, NDArray[Any]]:
    findings = found.findings
    facts = {
        "scan": {name: value for name, value in vars(found).items() if name not in _KEPT_APART},
        "watched": {path: stamp[:3] for path, stamp in findings.watched.items()},
        "has_regions": bool(found.regions),
        "aliases": findings.tree.aliases,
        "inodes": [stamp.inode for stamp in findings.watched.values()],
        "account": asdict(findings.account),
    }
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    arrays = table_to_arrays(found.table)
    if found.regions:
        arrays |= _arrays_of_regions(found.regions)
    return arrays | {"facts": text, "locations": found.locations, "links": found.links}


def _scan_if_current(arrays: dict[str, NDArray[Any]], file: Path, options: Findings) -> Scan | None:
    """The scan that `file` holds, unless what it has watched has changed."""
    facts = json.loads(arrays["facts"].tobytes())
    options.tree.aliases.update(facts["aliases"])
    watched = {path: options.tree.stamp(path) for path in facts["watched"]}
    if [list(stamp[:3]) for stamp in watched.values()] != list(facts["watched"].values()):
        return None
    if [stamp.inode for stamp in watched.values()] != facts["inodes"]:
        # Another mount may number the same files anew, but a rename may also have swapped them.
        present = (path for path, stamp in watched.items() if stamp.inode)
        if max(map(Renames(facts["scan"]["root"]).latest, present)) > stamp_of(file).modified:
            return None
    return Scan(
        table=table_from_arrays(arrays),
        findings=replace(options, watched=watched, account=Account(**facts["account"])),
        locations=arrays["locations"],
        links=arrays["links"],
        regions=_regions_in(arrays) if facts["has_regions"] else None,
        **facts["scan"],
    )


def _arrays_of_regions(regions: Regions) -> dict[str, NDArray[Any]]:
    table, scenes, (values, are_shares, drawn_on), links = regions
    arrays = table_to_arrays(table) | {"scenes": scenes, "links": links, "boxes": values}
    arrays["are_shares"] = np.array(are_shares)
    arrays["drawn_on"] = np.empty(0) if drawn_on is None else drawn_on
    return {_OF_REGIONS + name: array for name, array in arrays.items()}


def _regions_in(arrays: dict[str, NDArray[Any]]) -> Regions:
    names = (name for name in arrays if name.startswith(_OF_REGIONS))
    own = {name.removeprefix(_OF_REGIONS): arrays[name] for name in names}
    drawn_on = own["drawn_on"] if own["drawn_on"].size else None
    boxes = Boxes(own["boxes"], bool(own["are_shares"]), drawn_on)
    return Regions(table_from_arrays(own), own["scenes"], boxes, own["links"])
