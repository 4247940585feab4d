"""Decodes every image once, to find those that cannot be."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

from .._arrays import Ints
from .._cache import archives
from .._cache.identity import identify
from .._decode.opencv import OpenCVDecoder
from .._decode.row_format import RowFormat
from .._system.devices import CPU
from .decoding import Decoding, FileOrigin

Result = TypeVar("Result")
_TINY = RowFormat(1, 1, "linear", "stretch", (0, 0, 0))
_RECORDS_PER_TASK = 16


def unreadable(
    origin: FileOrigin, records: Ints, threads: int, advance: Callable[[int], object] = int
) -> dict[int, str]:
    """A message for each bad record. The cache remembers good ones until their files change."""
    files, cache = origin.files, origin.cache
    decoding = Decoding(files, OpenCVDecoder(_TINY))
    about = {"kind": "checked", "data": os.path.realpath(files.scan.root)}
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


def in_parallel(
    work: Callable[[Ints], Result], records: Ints, threads: int
) -> Iterator[tuple[Ints, Result]]:
    """Works through the records in chunks. Few are queued, so that Ctrl-C ends it soon."""
    starts = range(0, len(records), _RECORDS_PER_TASK)
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(starts), 16 * threads):
            chunks = [records[at : at + _RECORDS_PER_TASK] for at in starts[first:][: 16 * threads]]
            yield from zip(chunks, pool.map(work, chunks), strict=True)
