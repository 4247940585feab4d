"""Divides by multiplying, where that provably gives the same bits.

Division is so slow that it, and not the memory, would set the speed of a normalised batch.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Reciprocal = tuple[list[float], list[float]]


def exact_reciprocal(values: NDArray[np.float32], divisors: Sequence[float]) -> Reciprocal | None:
    """`(high, low)`, if `fma(x, high, x * low)` is `x / divisor` for each x in its column."""
    with np.errstate(all="ignore"):
        divisor = np.array(divisors, np.float32)
        reciprocal = 1 / divisor.astype(np.float64)
        high = reciprocal.astype(np.float32)
        low = (reciprocal - high).astype(np.float32)
        fused = values.astype(np.float64) * high + values * low
        # That sum was rounded, and the CPU's is not, so anything as close must agree too.
        bounds = (np.nextafter(fused, side).astype(np.float32) for side in (-np.inf, np.inf))
        is_exact = all(np.array_equal(bound, values / divisor) for bound in bounds)
    return (high.tolist(), low.tolist()) if is_exact else None
