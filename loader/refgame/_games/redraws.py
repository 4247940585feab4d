"""Bounds the work of `distractors="other_class"`, which draws a repeated instance again.

Where a game needs nearly all instances, and some are rarely drawn, that takes very many rounds.
"""

import numpy as np

from .._arrays import Floats
from .._errors import OptionError
from .cast import Cast

# A round sorts a game's candidates, and has a fixed cost as of this many.
_MOST_WORK, _LEAST_WORK_OF_A_ROUND = 5_000_000, 200


def require_few_redraws(cast: Cast, size: int) -> None:
    """Depends on the table and the rules alone, so that every seed and machine agrees."""
    order = np.argsort(-cast.instance_weights, kind="stable")
    weights, labels = cast.instance_weights[order], cast.instance_labels[order]
    shares, total = np.bincount(labels, weights), np.cumsum(weights)[-1]
    most, needed = _MOST_WORK // max(size, _LEAST_WORK_OF_A_ROUND), size - 1
    for label in np.argsort(-shares, kind="stable").tolist():
        outside = total - shares[label]
        # Counting the class's own instances overstates its rounds, and those of all lighter ones.
        if _rounds(weights[:needed], outside) <= most:
            return
        if (rounds := _rounds(weights[labels != label][:needed], outside)) > most:
            raise OptionError(
                f"distractors='other_class' could need {rounds:,.0f} rounds of drawing to find "
                f"{needed} distinct instances outside {cast.table.classes[label]!r}, and the limit "
                f"is {most:,}: use fewer candidates, or distractors='any'"
            )


def _rounds(heaviest: Floats, total: float) -> float:
    """The expected rounds to fill as many places, if the heaviest are always found first."""
    taken = np.cumsum(heaviest) - heaviest
    chance_of_new = np.maximum(1 - taken / total, 1e-15)
    open_places = np.arange(len(heaviest), 0, -1)
    # Unlike `sum`, `cumsum` adds in one order on every machine.
    return float(np.cumsum(1 / (open_places * chance_of_new))[-1])
