"""Decodes every image once, to find those that cannot be."""

from collections.abc import Callable

import numpy as np

from .._arrays import Ints
from .._cache import archives
from .._cache.folder import CacheFolder
from .._cache.index import cache_keys
from .._decode.opencv import OpenCVDecoder
from .._decode.row_format import RowFormat
from .._rows.decoding import DecodingProducer
from .._sources.source import Source
from .._system.parallel import in_parallel

_TINY = RowFormat(1, 1, "linear", "stretch", (0, 0, 0))


def unreadable(
    source: Source,
    cache: CacheFolder | None,
    records: Ints,
    threads: int,
    advance: Callable[[int], object] = int,
) -> dict[int, str]:
    """A message for each bad record. The cache remembers good ones until their files change."""
    producer = DecodingProducer(source, decoder := OpenCVDecoder(_TINY))
    about = {"kind": "checked", "data": source.location, "decoder": decoder.version}
    saved = archives.load(cache, about) if cache else None
    known = saved["keys"] if saved and "keys" in saved else np.empty(0, np.uint64)
    keys = cache_keys(source.version(record) if cache else None for record in records.tolist())
    unknown = ~np.isin(keys, known)
    advance(int((~unknown).sum()))

    def check(chunk: Ints) -> dict[int, str]:
        return dict(producer.fill(chunk, np.empty((len(chunk), _TINY.nbytes), np.uint8)).errors)

    errors: dict[int, str] = {}
    for chunk, found in in_parallel(check, records[unknown], threads):
        errors |= found
        advance(len(chunk))
    good = keys[unknown & (keys > 0) & ~np.isin(records, list(errors))]
    if cache and len(good):
        archives.save(cache, about, {"keys": np.union1d(known, good)})
    return errors
