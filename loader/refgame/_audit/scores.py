"""An accuracy with its interval, from games that come in dependent groups."""

import math
from typing import NamedTuple, Self

import numpy as np

from .._arrays import Floats, Ints

# With fewer groups, their spread is too uncertain to go by, and each counts as one game.
_FEWEST_GROUPS_FOR_A_SPREAD = 30
_HALVINGS = 40


class Score(NamedTuple):
    """The share of games that a receiver won, and the bounds of what it wins in the long run."""

    accuracy: float
    low: float
    high: float

    @classmethod
    def of(cls, wins: Floats, groups: Ints, risk: float) -> Self:
        """Each bound is wrong at most `risk` of the time."""
        accuracy = float(wins.mean())
        most_surprise = -math.log(risk) / _independent_games(wins, groups)
        low, high = (_bound(accuracy, end, most_surprise) for end in (0, 1))
        return cls(accuracy, low, high)


def _independent_games(wins: Floats, groups: Ints) -> float:
    """How many independent games would tell as much as these do."""
    sizes = np.bincount(groups)
    fewest = float(len(wins) ** 2 / np.square(sizes).sum())
    accuracy = wins.mean()
    if fewest < _FEWEST_GROUPS_FOR_A_SPREAD:
        return fewest
    variance = np.square(np.bincount(groups, wins - accuracy)).sum() / len(wins) ** 2
    if not variance:
        return len(wins)
    return float(np.clip(accuracy * (1 - accuracy) / variance, fewest, len(wins)))


def _bound(accuracy: float, end: float, most_surprise: float) -> float:
    """Chernoff's bound towards `end`. Unlike a normal one, it also holds where wins are rare."""
    inside = accuracy
    for _ in range(_HALVINGS):
        middle = (inside + end) / 2
        if 0 < middle < 1 and _divergence(accuracy, middle) <= most_surprise:
            inside = middle
        else:
            end = middle
    return end


def _divergence(seen: float, true: float) -> float:
    outcomes = ((seen, true), (1 - seen, 1 - true))
    return sum(share * math.log(share / rate) for share, rate in outcomes if share > 0)
