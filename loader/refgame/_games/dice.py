"""Counter-based random numbers, the same in every release and on every machine.

Nothing here has a state, and nothing depends on NumPy's generators. Any change to this file
changes the games of every seed.
"""

import math
import zlib
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import Flags, Floats, Ints

Bits = NDArray[np.uint64]

# SplitMix64's increment and multipliers.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_LARGEST_SORTED_SHUFFLE = 4096
_FEISTEL_ROUNDS = 6
# In rows this short, comparing all pairs of columns is several times as fast as sorting each row.
_MOST_COMPARED_IN_PAIRS = 12


class Dice:
    """An array of independent dice. Each always shows the same face, so `fork` one for each use.

    Example:
        run = rg.samplers.Dice.seeded(0)
        games = run.fork([0, 1, 2])  # A die for each game.
        targets = games.fork("target").below(4)
        assert targets[2] == run.fork(2).fork("target").below(4)[0]
    """

    def __init__(self, bits: Bits) -> None:
        self.bits = bits

    @classmethod
    def seeded(cls, seed: int) -> Self:
        """One die."""
        return cls(np.zeros(1, np.uint64)).fork(np.uint64(seed))

    def fork(self, by: str | ArrayLike) -> Self:
        """New dice for a purpose's name, or for numbers, which broadcast against these dice."""
        number = zlib.crc32(by.encode()) if isinstance(by, str) else by
        bits = self.bits + (np.array(number, ndmin=1).astype(np.uint64) + np.uint64(1)) * _STEP
        bits ^= bits >> np.uint64(30)
        bits *= _FIRST
        bits ^= bits >> np.uint64(27)
        bits *= _SECOND
        bits ^= bits >> np.uint64(31)
        return type(self)(bits)

    def __getitem__(self, which: Ints | Flags) -> Self:
        return type(self)(self.bits[which])

    def each(self, count: int) -> Self:
        """`count` new dice for each of these, along a new last axis."""
        return type(self)(self.bits[..., None]).fork(np.arange(count))

    def below(self, limit: Ints | int) -> Ints:
        """Whole numbers in [0, limit)."""
        return (self.bits >> np.uint64(1)).view(np.int64) % limit

    def uniform(self) -> Floats:
        """Values in [0, 1)."""
        return (self.bits >> np.uint64(11)).astype(np.float64) * 2.0**-53

    def order(self, count: int) -> Ints:
        """A shuffle of `range(count)` for each die."""
        # Forks of one die never tie, so the sorting algorithm does not matter.
        return np.argsort(self.each(count).bits, axis=-1)


def ranks(dice: Dice, count: int) -> Ints:
    """For each of a row of dice, where each number stands in its `order`."""
    if count > _MOST_COMPARED_IN_PAIRS:
        order = dice.order(count)
        places = np.empty_like(order)
        np.put_along_axis(places, order, np.arange(count), axis=1)
        return places
    faces = dice.fork(np.arange(count)[:, None]).bits
    lower = np.zeros(faces.shape, np.uint8)
    for face in faces:
        lower += face < faces
    return lower.T.astype(np.int64)


def endless_shuffles(dice: Dice, size: int, positions: Ints) -> Ints:
    """The values at `positions` in an endless list: one shuffle of `range(size)` after another."""
    laps = positions // size
    places = positions % size
    if size <= _LARGEST_SORTED_SHUFFLE:
        distinct_laps, lap_of = np.unique(laps, return_inverse=True)
        return dice.fork(distinct_laps).order(size)[lap_of, places]
    # Sorting would cost too much here. A cipher gives one value of a shuffle without the others,
    # but only of a square number of values. Those that land beyond `size` go through it again.
    dice = dice.fork(laps)
    side = math.isqrt(size - 1) + 1
    outside = np.arange(len(places))
    while len(outside):
        places[outside] = _permute_square(dice[outside], side, places[outside])
        outside = outside[places[outside] >= size]
    return places


def _permute_square(dice: Dice, side: int, values: Ints) -> Ints:
    """A Feistel cipher on `range(side**2)`, whose keys are the dice."""
    left, right = np.divmod(values, side)
    for turn in range(_FEISTEL_ROUNDS):
        left, right = right, (left + dice.fork(right + turn * side).below(side)) % side
    permuted: Ints = left * side + right
    return permuted


def repeats(values: Ints) -> Flags:
    """Marks each value that already stands earlier in its row."""
    if values.shape[1] <= _MOST_COMPARED_IN_PAIRS:
        columns = np.ascontiguousarray(values.T)
        is_repeat = np.zeros(columns.shape, bool)
        for place in range(1, len(columns)):
            is_repeat[place] = (columns[:place] == columns[place]).any(axis=0)
        return is_repeat.T
    # Most rows have none. So a plain sort finds those that do, and only they get the stable
    # order, which takes several times as long.
    ordered = np.sort(values, axis=1)
    rows = np.flatnonzero((ordered[:, 1:] == ordered[:, :-1]).any(axis=1))
    ordered = ordered[rows]
    order = np.argsort(values[rows], axis=1, kind="stable")
    repeated = np.zeros(values.shape, bool)
    repeated[rows[:, None], order[:, 1:]] = ordered[:, 1:] == ordered[:, :-1]
    return repeated


def subset(dice: Dice, count: int, size: Ints, forced: Ints) -> Ints:
    """For each die, `count` distinct values below its `size`, in no useful order.

    The values below its `forced` are always among them, and the rest are uniform. This is Floyd's
    algorithm: slot i draws from a range that grows by one, and takes that range's top if its draw
    is taken.
    """
    # Slots lie along the first axis, as NumPy is slow on a short last one.
    slots = np.arange(count)[:, None]
    first_top = size - count
    tops = first_top + slots
    draws = forced + dice.fork(slots).below(np.maximum(tops - forced + 1, 1))
    draws = np.where(slots < forced, slots, draws)
    taken = repeats(draws.T)
    # A late slot's draw is also taken if it is the top of an early slot that fell back on its top.
    # The late slot then falls back too, which may in turn take a later draw.
    late, rows = np.nonzero((draws >= first_top + forced) & (draws < tops))
    early = draws[late, rows] - first_top[rows]
    while (newly_taken := taken[rows, early] & ~taken[rows, late]).any():
        taken[rows[newly_taken], late[newly_taken]] = True
    return np.where(taken, tops.T, draws.T)
