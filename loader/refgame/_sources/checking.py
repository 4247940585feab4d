"""Decodes every image once, to find those that cannot be."""

import numpy as np

from .._arrays import Ints
from .._errors import warn
from .._images.row_format import RowFormat
from .._rows.disk_cache.folder import CacheFolder
from .._rows.producers.decoding import Decoding
from .._rows.producers.producer import Filled
from .._runtime.buffers import CPU
from .._runtime.threads import in_parallel
from .memo import Memo
from .source import Source

_TINY = RowFormat(1, 1, "linear", "stretch", (0, 0, 0))


def unreadable(
    source: Source, cache: CacheFolder | None, records: Ints, threads: int
) -> dict[int, str]:
    """A message for each bad record. The cache remembers good ones until their files change."""
    producer = source.producer(_TINY, Decoding("opencv", CPU, threads))
    memo = Memo(
        cache, {"kind": "checked", "decoder": producer.cache_key["decoder"]}, source, records
    )

    def check(chunk: Ints) -> Filled:
        return producer.fill(chunk, np.empty((len(chunk), _TINY.nbytes), np.uint8))

    errors: dict[int, str] = {}
    notices: dict[str, str] = {}
    for _, found in in_parallel(check, records[~memo.known], source.filling_threads(threads)):
        errors |= found.errors
        notices = {**found.notices, **notices}
    memo.save(~np.isin(records, list(errors)), others=True)
    for notice in notices.values():
        warn(notice)
    return errors
