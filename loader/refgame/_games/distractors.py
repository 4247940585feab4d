"""The rules for distractors.

Each checks once that the table can supply its games, and returns a function that draws
`[games, K - 1]` items for given targets. Distractors are weighted as targets are.
"""

from collections.abc import Callable

import numpy as np

from .._arrays import Floats, Ints
from .._errors import OptionError, some
from .._runtime.threads import stop_if_abandoned
from .cast import Cast
from .dice import Dice, repeats
from .lineups import Lineups

Rule = Callable[[Dice, Ints], Ints]

# The limit on one game's redrawing, as candidates times rounds.
_MOST_WORK = 5_000_000
# A round of a smaller game takes as long as one with this many candidates.
_LEAST_WORK_OF_A_ROUND = 200


def _from_distinct_classes(cast: Cast, size: int) -> Rule:
    if len(cast.classes) < size:
        raise OptionError(
            f"{size} candidates from distinct classes need {size} classes, but the catalog has "
            f"{len(cast.classes)} to play with: use fewer candidates, or distractors='any'"
        )
    lineups = Lineups(cast.class_weights, np.zeros(len(cast.class_weights), np.int64), size)

    def draw(dice: Dice, targets: Ints) -> Ints:
        return cast.targets_in(dice, lineups.companions(dice, cast.table.labels[targets]))

    return draw


def _from_other_classes(cast: Cast, size: int) -> Rule:
    counts = _possible_targets_by_class(cast)
    outside = counts.sum() - counts.max()
    if outside < size - 1:
        raise OptionError(
            f"distractors='other_class' needs {size - 1} instances outside each class, but there "
            f"are {outside} outside {cast.table.classes[counts.argmax()]!r}: use fewer candidates"
        )
    _require_few_redraws(cast, size)

    def draw(dice: Dice, targets: Ints) -> Ints:
        labels = cast.table.labels[targets]
        slots = dice.each(size - 1)
        items = cast.targets_outside(slots, labels[:, None])
        # Where a game has an instance twice, the later one is drawn again.
        games = np.arange(len(targets))
        attempt = 0
        while (repeated := repeats(cast.table.instances[items[games]])).any():
            stop_if_abandoned()
            attempt += 1
            rows, columns = np.nonzero(repeated)
            rows = games[rows]
            again = Dice(slots.bits[rows, columns]).fork(attempt)
            items[rows, columns] = cast.targets_outside(again, labels[rows])
            games = games[repeated.any(axis=1)]
        return items

    return draw


def _require_few_redraws(cast: Cast, size: int) -> None:
    """Refuses a game that needs nearly all instances, where some of them are rarely drawn.

    It goes by the table and the rules alone, so that every seed and machine agrees.
    """
    heaviest_first = np.argsort(-cast.instance_weights, kind="stable")
    weights = cast.instance_weights[heaviest_first]
    labels = cast.instance_labels[heaviest_first]
    class_weights = np.bincount(labels, weights)
    total = np.cumsum(weights)[-1]
    limit = _MOST_WORK // max(size, _LEAST_WORK_OF_A_ROUND)
    needed = size - 1
    for label in np.argsort(-class_weights, kind="stable").tolist():
        outside = total - class_weights[label]
        # With the class's own instances left in, this is a bound for it and all lighter classes.
        if _expected_rounds(weights[:needed], outside) <= limit:
            return
        rounds = _expected_rounds(weights[labels != label][:needed], outside)
        if rounds > limit:
            raise OptionError(
                f"distractors='other_class' could need {rounds:,.0f} rounds of drawing to find "
                f"{needed} distinct instances outside {cast.table.classes[label]!r}, and the limit "
                f"is {limit:,}: use fewer candidates, or distractors='any'"
            )


def _expected_rounds(heaviest: Floats, total: float) -> float:
    """To fill a place for each weight, in the worst case that the heaviest are found first."""
    taken = np.cumsum(heaviest) - heaviest
    chance_of_new = np.maximum(1 - taken / total, 1e-15)
    open_places = np.arange(len(heaviest), 0, -1)
    # Unlike `sum`, `cumsum` adds in one order on every machine.
    return float(np.cumsum(1 / (open_places * chance_of_new))[-1])


def _from_same_class(cast: Cast, size: int) -> Rule:
    counts = _possible_targets_by_class(cast)
    small = cast.classes[counts[cast.classes] < size]
    if small.size:
        raise OptionError(
            f"distractors='same_class' needs {size} instances in each class, but "
            f"{some([cast.table.classes[label] for label in small])} can show as few as "
            f"{counts[small].min()}: use fewer candidates, or leave such classes out with `classes`"
        )
    return _from_instances(cast, size, cast.instance_labels)


def _from_anywhere(cast: Cast, size: int) -> Rule:
    count = np.count_nonzero(cast.instance_weights)
    if count < size:
        raise OptionError(
            f"{size} candidates need {size} instances, but only {count} can be targets: "
            "use fewer candidates"
        )
    return _from_instances(cast, size, np.zeros_like(cast.instance_labels))


def _from_instances(cast: Cast, size: int, groups: Ints) -> Rule:
    """Other instances of the target's group. `groups` has an entry for each instance."""
    lineups = Lineups(cast.instance_weights, groups, size)

    def draw(dice: Dice, targets: Ints) -> Ints:
        instances = lineups.companions(dice, cast.table.instances[targets])
        return cast.receivers.of_instance(dice.fork("item").each(size - 1), instances)

    return draw


def _possible_targets_by_class(cast: Cast) -> Ints:
    """For each class, how many of its instances can be a target."""
    labels = cast.instance_labels[cast.instance_weights > 0]
    return np.bincount(labels, minlength=len(cast.table.classes))


RULES: dict[str, Callable[[Cast, int], Rule]] = {
    "classes": _from_distinct_classes,
    "other_class": _from_other_classes,
    "same_class": _from_same_class,
    "any": _from_anywhere,
}
