"""Small results that are kept whole: a scan, and the list of images known to decode."""

import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._sources.registry import scan
from .._sources.scan import Findings, Scan
from .._system.files import replacing
from .._system.stamps import Stamp, stamp_of
from .._table.packing import pack_table, unpack_table
from .folder import CacheFolder

# Raised whenever a change to the scanners would give another table for the same files.
_SCAN_REVISION = "1"


def load(cache: CacheFolder, about: dict[str, str]) -> dict[str, NDArray[Any]] | None:
    """The saved arrays, unless they are missing or fail their checksums."""
    # A damaged archive raises many kinds.
    with (
        suppress(Exception),
        zipfile.ZipFile(cache.base(about).with_suffix(f".{about['kind']}")) as z,
    ):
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
        with replacing(cache.base(about).with_suffix(f".{about['kind']}"), durable=False) as file:
            np.savez(file, **arrays)


def cached_scan(
    cache: CacheFolder | None, path: str, layout: str, class_column: str | None
) -> Scan:
    if cache is None:
        return scan(path, layout, class_column)
    about = {"kind": "scan", "data": path, "layout": layout, "revision": _SCAN_REVISION}
    about["class_column"] = class_column or ""
    if (arrays := load(cache, about)) and (saved := _unpack_if_current(arrays)):
        return saved
    found = scan(path, layout, class_column)
    findings = found.findings
    if all(stamp.is_settled(findings.began) for stamp in findings.watched.values()):
        facts = {"layout": found.layout, "root": found.root, "shards": found.shards}
        text = json.dumps(facts | {"watched": findings.watched, "notes": findings.notes})
        extras = {"facts": np.frombuffer(text.encode(), np.uint8), "locations": found.locations}
        save(cache, about, pack_table(found.table) | extras)
    return found


def _unpack_if_current(arrays: dict[str, NDArray[Any]]) -> Scan | None:
    with suppress(KeyError):  # A damaged directory of the archive can hide a member.
        facts = json.loads(arrays["facts"].tobytes())
        watched = {path: Stamp(*stamp) for path, stamp in facts["watched"].items()}
        if all(stamp_of(path) == stamp for path, stamp in watched.items()):
            table, findings = unpack_table(arrays), Findings(watched=watched, notes=facts["notes"])
            shards = tuple(facts["shards"])
            return Scan(
                facts["layout"], facts["root"], table, findings, shards, arrays["locations"]
            )
    return None
