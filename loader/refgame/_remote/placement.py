"""Which replica holds which item, by rendezvous hashing.

Every item ranks the replicas by a hash of both. So clients agree without talking to each other, and
adding or losing a replica moves only that replica's share. Clients of all releases share replicas,
so this must never change.
"""

from collections.abc import Sequence

import numpy as np
import xxhash

from .._arrays import Ints


def first_choices(names: Sequence[str], items: Ints) -> Ints:
    """For each item, the place in `names` of the replica that it ranks highest."""
    seeds = np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in names], np.uint64)
    # SplitMix64's number at the item's place in each replica's sequence.
    scores = items.astype(np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15) + seeds
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        scores = (scores ^ (scores >> np.uint64(shift))) * np.uint64(factor)
    choices: Ints = scores.argmax(axis=1)
    return choices
