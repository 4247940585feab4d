"""Notices a data set that gives other items each time."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch
import xxhash

from ...._errors import OptionError, warn
from ...._runtime.faults import passing_faults
from .part import Part, spread
from .pictures import contents

# With 16 samples, a transform that acts half of the time goes unseen in 1 of 4 billion runs.
_TRIES, _TRIES_AFTER_A_DRAW = 2, 10
_ADVICE = "take out its random transform, and give Pixels an Augment in its place"


def steady_digest(part: Part) -> str:
    """A digest of some items, which must be the same each time that they are read."""
    with generators_kept() as has_drawn:
        first = _digests(part)
        for _ in range(_TRIES_AFTER_A_DRAW if has_drawn() else _TRIES):
            if changed := [at for at, now in _digests(part).items() if first.get(at, now) != now]:
                raise OptionError(
                    f"{part.describe(changed[0])} differs each time that it is read, and its "
                    f"first random draw would be kept for good: {_ADVICE}"
                )
        if has_drawn():
            warn(
                f"{part.title} draws random numbers, and each item's first draw is kept for good. "
                f"If they change its images, {_ADVICE}"
            )
    return xxhash.xxh3_64_hexdigest(repr(first).encode())


@contextmanager
def generators_kept() -> Iterator[Callable[[], bool]]:
    """Puts the global generators back afterwards. Gives a test of whether any has moved."""

    def states() -> bytes:
        return pickle.dumps(
            (random.getstate(), np.random.get_state(), torch.get_rng_state().numpy())
        )

    before = states()
    try:
        yield lambda: states() != before
    finally:
        pythons, numpys, torchs = pickle.loads(before)
        random.setstate(pythons)
        np.random.set_state(numpys)
        torch.set_rng_state(torch.from_numpy(torchs))


def _digests(part: Part) -> dict[int, object]:
    found: dict[int, object] = {}
    for at in spread(len(part)):
        with suppress(OSError), passing_faults(f"read {part.describe(at)}"):
            file, label = part.draw(at)
            found[at] = xxhash.xxh3_64_intdigest(contents(file)), label
    return found
