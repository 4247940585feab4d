"""The rules for distractors. Each gives `[games, K - 1]` items, weighted as targets are."""

from collections.abc import Callable

import numpy as np

from .._arrays import Ints
from .._errors import OptionError, some
from .._runtime.threads import stop_if_abandoned
from .cast import Cast
from .dice import Dice, repeats
from .lineups import Lineups
from .redraws import require_few_redraws

Rule = Callable[[Dice, Ints], Ints]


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
    if (outside := counts.sum() - counts.max()) < size - 1:
        raise OptionError(
            f"distractors='other_class' needs {size - 1} instances outside each class, but there "
            f"are {outside} outside {cast.table.classes[counts.argmax()]!r}: use fewer candidates"
        )
    require_few_redraws(cast, size)

    def draw(dice: Dice, targets: Ints) -> Ints:
        labels = cast.table.labels[targets]
        slots = dice.each(size - 1)
        items = cast.targets_outside(slots, labels[:, None])
        games, attempt = np.arange(len(targets)), 0
        while (repeated := repeats(cast.table.instances[items[games]])).any():
            stop_if_abandoned()
            rows, columns = np.nonzero(repeated)
            rows, attempt = games[rows], attempt + 1
            again = Dice(slots.bits[rows, columns]).fork(attempt)
            items[rows, columns] = cast.targets_outside(again, labels[rows])
            games = games[repeated.any(axis=1)]
        return items

    return draw


def _from_same_class(cast: Cast, size: int) -> Rule:
    counts = _possible_targets_by_class(cast)
    if (small := cast.classes[counts[cast.classes] < size]).size:
        raise OptionError(
            f"distractors='same_class' needs {size} instances in each class, but "
            f"{some([cast.table.classes[label] for label in small])} can show as few as "
            f"{counts[small].min()}: use fewer candidates, or leave such classes out with `classes`"
        )
    return _from_instances(cast, size, cast.instance_labels)


def _from_anywhere(cast: Cast, size: int) -> Rule:
    if (count := np.count_nonzero(cast.instance_weights)) < size:
        raise OptionError(
            f"{size} candidates need {size} instances, but only {count} can be targets: "
            "use fewer candidates"
        )
    return _from_instances(cast, size, np.zeros_like(cast.instance_labels))


def _from_instances(cast: Cast, size: int, groups: Ints) -> Rule:
    lineups = Lineups(cast.instance_weights, groups, size)

    def draw(dice: Dice, targets: Ints) -> Ints:
        instances = lineups.companions(dice, cast.table.instances[targets])
        return cast.receivers.of_instance(dice.fork("item").each(size - 1), instances)

    return draw


def _possible_targets_by_class(cast: Cast) -> Ints:
    labels = cast.instance_labels[cast.instance_weights > 0]
    return np.bincount(labels, minlength=len(cast.table.classes))


RULES: dict[str, Callable[[Cast, int], Rule]] = {
    "classes": _from_distinct_classes,
    "other_class": _from_other_classes,
    "same_class": _from_same_class,
    "any": _from_anywhere,
}
