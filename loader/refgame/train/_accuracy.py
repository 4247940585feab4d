"""Shares of games that were won, with their uncertainty."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

_Z = NormalDist().inv_cdf(0.975)


class Accuracy(NamedTuple):
    """The share of games that were won, and Wilson's 95% interval for it.

    Example:
        from refgame import train

        accuracy = train.Accuracy.of(won=81, games=100)
        assert str(accuracy) == "81.0% (72.2% to 87.5%)"
    """

    mean: float
    """NaN if there were no games."""
    low: float
    high: float
    games: int

    @classmethod
    def of(cls, won: int, games: int) -> Self:
        won, games = int(won), int(games)  # They may be tensors.
        if not games:
            return cls(math.nan, 0.0, 1.0, 0)
        mean = won / games
        middle = (won + _Z**2 / 2) / (games + _Z**2)
        reach = _Z * math.sqrt(won * (1 - mean) + _Z**2 / 4) / (games + _Z**2)
        # With all won or all lost, rounding must not push the mean out of the interval.
        low = 0.0 if won == 0 else middle - reach
        high = 1.0 if won == games else middle + reach
        return cls(mean, low, high, games)

    def __str__(self) -> str:
        return f"{self.mean:.1%} ({self.low:.1%} to {self.high:.1%})"
