"""Fills a store of features before the first batch, together with any other process that does."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, count

import numpy as np

from ..._arrays import Ints
from ..._errors import warn
from ..._runtime.launchers import find_launch
from ..._runtime.progress import progress_bar
from ..disk_cache.claims import Claims
from ..gatherer import Gatherer
from ..store import Store
from .producer import EncodingProducer

SAMPLES = 4
# Another process is waited for this much longer than twice our own time for a chunk.
_SECONDS_OF_GRACE = 2.0
_SECONDS_FOR_A_TURN = 10.0
_SECONDS_BETWEEN_LOOKS = 0.02


def spread(records: Ints) -> Ints:
    """A few from all over, so that each view and class has its chance."""
    return records[np.unique(np.linspace(0, len(records) - 1, SAMPLES).astype(np.int64))]


@contextmanager
def taking_turns(store: Store, claim: int) -> Iterator[None]:
    """One process of those that share the store at a time, unless that one has stopped."""
    with closing(store.tiers[0].claims() if store.tiers else Claims()) as claims:
        deadline = time.monotonic() + _SECONDS_FOR_A_TURN
        while not claims.take(claim) and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        yield


def current_generation(
    kept_in: Callable[[int], Gatherer], producer: EncodingProducer, everything: Ints
) -> int:
    """The first of the stores for this fingerprint whose rows are what the model gives now.

    Code can change while weights and name stay. Each run checks some rows before it adds any, so
    one generation holds one code's rows.
    """
    for generation in count():
        gatherer = kept_in(generation)
        kept = _some_kept(gatherer.store, producer, everything)
        if not len(kept):
            break
        if producer.encoder.agrees(producer.encode(kept), gatherer.submit(kept).result().cpu()):
            return generation
    if generation:
        warn("encoding again, as the model no longer gives the features that were kept")
    return generation


def _some_kept(store: Store, producer: EncodingProducer, everything: Ints) -> Ints:
    """A few records whose rows the store has, if it has any."""
    if all(tier.is_empty() for tier in store.tiers):
        return everything[:0]
    size = max(producer.chunk_size, *(tier.chunk_size for tier in store.tiers))
    chunks = (np.sort(everything[at : at + size]) for at in range(0, len(everything), size))
    for chunk in chain([producer.samples], chunks):
        kept = np.setdiff1d(chunk, store.load(chunk))
        if len(kept):
            return spread(kept)
    return kept


def encode_all(store: Store, producer: EncodingProducer, records: Ints) -> None:
    """Each rank starts at its own place, and passes over what another has done or is doing."""
    missing = records[store.locate(records).addresses == 0]
    if not len(missing):
        return
    launch = find_launch()
    size = min(producer.chunk_size, math.ceil(len(records) / launch.tasks))
    # Cut from all records, so that ranks which miss different rows still mean the same chunks.
    starts = np.unique(records.searchsorted(missing) // size) * size
    chunks = deque(records[start : start + size] for start in starts.tolist())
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
                progress = progress_bar("encoding", left) if progress is None else progress
                store.fill(wanted)
            claims.drop(int(chunk[0]))
            last_news = time.monotonic()
            longest = max(longest, last_news - began)
            left -= len(chunk)
            if progress is not None:
                progress.advance(len(chunk))
    store.give_warnings()
