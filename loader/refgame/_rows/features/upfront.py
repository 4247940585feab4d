"""Fills a store of features before the first batch, together with any other process that does."""

import math
import time
from collections import deque
from contextlib import closing

import numpy as np

from ..._arrays import Ints
from ..._runtime.launchers import find_launch
from ..._runtime.progress import progress_bar
from ..siblings import in_whole_scenes
from ..store import Store
from .producer import EncodingProducer

SAMPLES = 4
# Another process is waited for this much longer than twice our own time for a chunk.
_SECONDS_OF_GRACE = 2.0
_SECONDS_BETWEEN_LOOKS = 0.02


def spread(records: Ints) -> Ints:
    """A few from all over, so that each view and class has its chance."""
    return records[np.unique(np.linspace(0, len(records) - 1, SAMPLES).astype(np.int64))]


def encode_all(store: Store, producer: EncodingProducer, records: Ints) -> None:
    """Each rank starts at its own place, and passes over what another has done or is doing."""
    missing = store.load(records)
    if not len(missing):
        return
    launch = find_launch()
    size = min(producer.chunk_size, math.ceil(len(records) / launch.tasks))
    # Cut from all records, so that ranks which miss different rows still mean the same chunks.
    if producer.scenes is None:
        starts = np.unique(records.searchsorted(missing) // size) * size
        chunks = deque(records[start : start + size] for start in starts.tolist())
    else:
        chunks = deque(in_whole_scenes(records, producer.scenes, size))
    chunks.rotate(-(len(chunks) * launch.task // launch.tasks))
    left = sum(map(len, chunks))
    progress = None

    shared = max(store.tiers, key=lambda tier: tier.is_durable)
    with closing(shared.claims()) as claims:
        ours: deque[tuple[Ints, Ints]] = deque()
        longest = 0.0  # Of our own chunks, in seconds.
        last_news = time.monotonic()
        while chunks or ours:
            if chunks and len(ours) < 2:  # The second is decoded while the first is encoded.
                chunk = chunks.popleft()
                is_overdue = time.monotonic() - last_news > 2 * longest + _SECONDS_OF_GRACE
                is_ours = claims.take(int(chunk[0])) or is_overdue
                wanted = store.load(chunk)
                if is_ours or not len(wanted):
                    producer.prefetch(wanted)
                    ours.append((chunk, wanted))
                    continue
                chunks.append(chunk)
            if not ours:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                continue
            began = time.monotonic()
            chunk, wanted = ours.popleft()
            if len(wanted):  # A run that only reads the cache shows no bar.
                if progress is None:
                    progress = progress_bar("encoding", left)
                store.fill(wanted)
            claims.drop(int(chunk[0]))
            last_news = time.monotonic()
            longest = max(longest, last_news - began)
            left -= len(chunk)
            if progress is not None:
                progress.advance(len(chunk))
    store.give_warnings()
