"""Variants in what the sender sees, and in how many candidates are right."""

from typing import Any

import numpy as np

from .._arrays import Ints
from .._errors import OptionError
from .._games.dealer import Deal
from .._games.game import Game
from .._loader.catalog import Catalog
from .._options import one_of, probability, whole
from ._variant import Variant

_OWN_LINEUPS = ("classes", "other_class", "same_class", "any")


class SenderSeesAll(Variant):
    """The sender sees K images: its usual one first, then the distractors in its own view."""

    def __init__(self, game: Game) -> None:
        super().__init__(game, *_OWN_LINEUPS)

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        senders, lineups, _, _ = self._play(catalog, seed, epoch, numbers)
        dice, table = self._dice(seed, epoch, numbers), catalog._table
        others = lineups[:, 1:].copy()
        if table.views[senders[0]] != table.views[others[0, 0]]:
            roster, picks = self._cast(catalog, seed).senders, dice.each(others.shape[1])
            instances, labels = table.instances[others], table.labels[others]
            known = roster.by_instance.length[instances] > 0
            others[known] = roster.of_instance(picks[known], instances[known])
            others[~known] = roster.of_class(picks[~known], labels[~known])
        deal = self._shuffled(dice, table, senders, lineups)
        return deal._replace(sender=np.column_stack([senders, others]))


class AbsentTarget(Variant):
    """With probability `p`, another distractor takes the target's place, and the label is K."""

    def __init__(self, game: Game, p: float) -> None:
        super().__init__(game, *_OWN_LINEUPS)
        self.p = probability("p", p)
        if game.distractors == "any" and game.match != "instance":
            raise OptionError("with distractors='any', another of the class could stand in")

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        size, dice = self.game.candidates, self._dice(seed, epoch, numbers)
        senders, lineups, _, _ = self._play(catalog, seed, epoch, numbers, candidates=size + 1)
        absent = dice.fork("absent").uniform() < self.p
        shown = np.where(absent[:, None], lineups[:, 1:], lineups[:, :-1])
        deal = self._shuffled(dice, catalog._table, senders, shown)
        return deal._replace(target=np.where(absent, size, deal.target))


class SeveralTargets(Variant):
    """Both players see K images of the receiver's view, of which `targets` share one class.

    `info["sender_mask"]` and `info["correct"]` mark those for each player, and `target` is the
    receiver's first. With `shared`, both see the same images, in different orders. Without it,
    they have none in common.
    """

    def __init__(self, game: Game, targets: int, *, shared: bool = True) -> None:
        super().__init__(game, "classes", "other_class")
        if game.sender not in (None, game.receiver):
            raise OptionError("in SeveralTargets, both players see the receiver's view")
        one_of("shared", shared, (False, True))
        self.targets, self.shared = whole("targets", targets, 2, game.candidates - 1), shared

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        size, sets = self.game.candidates, 1 if self.shared else 2
        games, dice = (catalog, seed, epoch, numbers), self._dice(seed, epoch, numbers)
        rules: dict[str, Any] = {
            "candidates": sets * self.targets,
            "match": "instance",
            "distractors": "same_class",
        }
        right = self._play(*games, **rules).candidates
        wrong = self._play(*games, candidates=sets * (size - self.targets) + 1, match="instance")
        seen, masks = [], []
        for player in range(2):
            own = slice(player % sets, None, sets)
            images = np.column_stack([right[:, own], wrong.candidates[:, 1:][:, own]])
            order = dice.fork(player).order(size)
            seen.append(np.take_along_axis(images, order, axis=1))
            masks.append(order < self.targets)
        info = {"sender_mask": masks[0], "correct": masks[1]}
        return Deal(seen[0], seen[1], masks[1].argmax(axis=1), info)
