"""Shared pools, where all the games of a batch have the same candidates."""

import numpy as np

from .._arrays import Ints
from .._errors import OptionError
from .dice import Dice


def pooled(dice: Dice, targets: Ints, shuffle: bool) -> tuple[Ints, Ints]:
    """Each row of `targets` as a pool, and where each target stands in it. Each game has a die."""
    if not shuffle:
        return targets, np.tile(np.arange(targets.shape[1]), (len(targets), 1))
    order = np.argsort(dice.fork("order").bits.reshape(targets.shape), axis=1, kind="stable")
    return np.take_along_axis(targets, order, axis=1), np.argsort(order, axis=1)


def whole_pools(numbers: Ints, size: int) -> Ints:
    """The numbers of the pools that these games fill."""
    pools = numbers[::size] // size
    if not np.array_equal(numbers, (pools[:, None] * size + np.arange(size)).ravel()):
        raise OptionError(f"these games come in whole pools of {size}; got the numbers {numbers}")
    return pools


def require_full_pools(name: str, games: int, size: int) -> None:
    rest = games % size
    if rest:
        nearest = " or ".join(str(n) for n in (games - rest, games - rest + size) if n)
        raise OptionError(f"{name}={games} does not fill pools of {size}: use {nearest}")
