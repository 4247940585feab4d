"""Goes through a whole data set on several threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .._arrays import Ints

Result = TypeVar("Result")
_RECORDS_PER_TASK = 16


def in_parallel(
    work: Callable[[Ints], Result], records: Ints, threads: int
) -> Iterator[tuple[Ints, Result]]:
    """Works through the records in chunks. Few are queued, so that Ctrl-C ends it soon."""
    starts = range(0, len(records), _RECORDS_PER_TASK)
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(starts), 16 * threads):
            chunks = [records[at : at + _RECORDS_PER_TASK] for at in starts[first:][: 16 * threads]]
            yield from zip(chunks, pool.map(work, chunks), strict=True)
