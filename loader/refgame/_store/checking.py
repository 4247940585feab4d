"""Decodes every image once, to find those that cannot be."""

from collections.abc import Callable

import numpy as np
import torch

from .._arrays import Ints
from .._cache import archives
from .._cache.identity import identify
from .._decode.opencv import OpenCVDecoder
from .._decode.row_format import RowFormat
from .._system.devices import CPU
from .._system.parallel import in_parallel
from .decoding import Decoding, FileOrigin

_TINY = RowFormat(1, 1, "linear", "stretch", (0, 0, 0))


def unreadable(
    origin: FileOrigin, records: Ints, threads: int, advance: Callable[[int], object] = int
) -> dict[int, str]:
    """A message for each bad record. The cache remembers good ones until their files change."""
    files, cache = origin.files, origin.cache
    decoding = Decoding(files, OpenCVDecoder(_TINY))
    about = {"kind": "checked", "data": files.path}
    about["decoder"] = decoding.decoder.version
    saved = archives.load(cache, about) if cache else None
    known = saved["keys"] if saved and "keys" in saved else np.empty(0, np.uint64)
    keys = np.zeros(len(records), np.uint64)
    if cache:
        keys[:] = [i.key if (i := identify(files, record)) else 0 for record in records.tolist()]
    unknown = ~np.isin(keys, known)
    advance(int((~unknown).sum()))

    def check(chunk: Ints) -> dict[int, str]:
        out = torch.empty((len(chunk), *_TINY.shape), dtype=torch.uint8, device=CPU)
        return dict(decoding.fill(chunk, out).errors)

    errors: dict[int, str] = {}
    for chunk, found in in_parallel(check, records[unknown], threads):
        errors |= found
        advance(len(chunk))
    good = keys[unknown & (keys > 0) & ~np.isin(records, list(errors))]
    if cache and len(good):
        archives.save(cache, about, {"keys": np.union1d(known, good)})
    return errors
