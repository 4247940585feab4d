"""Small results that are kept whole: a scan, and the list of images known to decode."""

import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._rows.disk_cache.folder import CacheFolder
from .._runtime.files import replacing
from .._runtime.stamps import Renames, stamp_of
from .._table.serialize import table_from_arrays, table_to_arrays
from .account import Account
from .registry import scan
from .scan import Findings, Scan
from .storage.tree import Tree

# Raised whenever a change to the scanners would give another table for the same files.
_SCAN_REVISION = "2"


def path_of(cache: CacheFolder, about: dict[str, str]) -> Path:
    return cache.base(about).with_suffix(f".{about['kind']}")


def load(cache: CacheFolder, about: dict[str, str]) -> dict[str, NDArray[Any]] | None:
    """The saved arrays, unless they are missing or fail their checksums."""
    # A damaged archive raises many kinds.
    with suppress(Exception), zipfile.ZipFile(path_of(cache, about)) as z:
        if z.testzip() is None:
            read = np.lib.format.read_array
            return {name.removesuffix(".npy"): read(z.open(name)) for name in z.namelist()}
    return None


def save(cache: CacheFolder, about: dict[str, str], arrays: Mapping[str, Any]) -> None:
    """Fails in silence: the rows warn of a cache that cannot be written."""
    with suppress(OSError):
        cache.path.mkdir(parents=True, exist_ok=True)
        cache.make_room(sum(array.nbytes + 256 for array in arrays.values()) + 1024)
        cache.describe(about)
        with replacing(path_of(cache, about), durable=False) as file:
            np.savez(file, **arrays)


def cached_scan(
    cache: CacheFolder | None,
    tree: Tree,
    path: str,
    layout: str,
    class_column: str | None,
    image_column: str | None = None,
) -> Scan:
    if cache is None:
        return scan(tree, path, layout, class_column, image_column)
    about = {"kind": "scan", "data": path, "layout": layout, "revision": _SCAN_REVISION}
    about |= {"class_column": class_column or "", "image_column": image_column or ""}
    if (arrays := load(cache, about)) and (
        saved := _unpack_if_current(tree, arrays, path_of(cache, about))
    ):
        saved.findings.image_column = image_column
        return saved
    tree.aliases.clear()
    found = scan(tree, path, layout, class_column, image_column)
    findings = found.findings
    if all(stamp.is_settled(findings.began) for stamp in findings.watched.values()):
        facts: dict[str, object] = {
            "layout": found.layout,
            "root": found.root,
            "shards": found.shards,
        }
        facts["metadata"] = found.metadata
        facts["pairing"] = found.is_unpaired, found.pairing_advice
        facts["watched"] = {path: stamp[:3] for path, stamp in findings.watched.items()}
        facts["aliases"] = tree.aliases
        facts["inodes"] = [stamp.inode for stamp in findings.watched.values()]
        text = json.dumps(facts | {"account": asdict(findings.account)})
        extras = {"facts": np.frombuffer(text.encode(), np.uint8), "locations": found.locations}
        save(cache, about, table_to_arrays(found.table) | extras)
    return found


def _unpack_if_current(tree: Tree, arrays: dict[str, NDArray[Any]], file: Path) -> Scan | None:
    # A damaged directory of the archive can hide a member, and a table's names may not add up.
    with suppress(KeyError, ValueError):
        facts = json.loads(arrays["facts"].tobytes())
        tree.aliases.update(facts.get("aliases", {}))
        watched = {path: tree.stamp(path) for path in facts["watched"]}
        is_same = [list(stamp[:3]) for stamp in watched.values()] == list(facts["watched"].values())
        if is_same and [stamp.inode for stamp in watched.values()] != facts.get("inodes"):
            present = (path for path, stamp in watched.items() if stamp.inode)
            is_same = max(map(Renames(facts["root"]).latest, present)) <= stamp_of(file).modified
        if is_same:
            table, findings = (
                table_from_arrays(arrays),
                Findings(tree, watched=watched, account=Account.from_dict(facts["account"])),
            )
            shards = tuple(facts["shards"])
            return Scan(
                facts["layout"],
                facts["root"],
                table,
                findings,
                shards,
                arrays["locations"],
                tuple(facts["metadata"]),
                *facts["pairing"],
            )
    return None
