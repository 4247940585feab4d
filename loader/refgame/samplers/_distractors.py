"""Variants in where distractors come from."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._arrays import Ints
from .._catalog.catalog import Catalog
from .._errors import OptionError
from .._games.cast import Cast
from .._games.dealer import Deal
from .._games.dice import Dice
from .._games.game import Game
from .._options import instance_of, probability, whole
from .._sources.arrays import as_array
from ._neighbours import Neighbours
from ._variant import Variant, dealer_for


class MixedDistractors(Variant):
    """Each distractor is from the target's class with probability `p`, and else as in `game`."""

    def __init__(self, game: Game, p: float) -> None:
        super().__init__(game, "classes", "other_class")
        if game.match != "instance":
            raise OptionError("MixedDistractors needs match='instance', or they would be right too")
        self.p = probability("p", p)

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        senders, usual, _, _ = self._play(catalog, seed, epoch, numbers)
        alike = self._play(catalog, seed, epoch, numbers, distractors="same_class").candidates
        dice = self._dice(seed, epoch, numbers)
        is_alike = dice.fork("alike").each(self.game.candidates).uniform() < self.p
        return self._shuffled(dice, catalog._table, senders, np.where(is_alike, alike, usual))


class HardDistractors(Variant):
    """Distractors are among the target's `nearest` neighbours by cosine similarity.

    Args:
        game: Its distractors, `"any"`, `"other_class"` or `"same_class"`, limit the neighbours.
        embeddings: `[items, D]`, in the catalog's order. Only the receiver's view is used.
        nearest: How many neighbours to draw from uniformly. By default K - 1, so all are shown.
    """

    def __init__(self, game: Game, embeddings: Any, *, nearest: int | None = None) -> None:
        super().__init__(game, "any", "other_class", "same_class")
        least = game.candidates - 1
        self.nearest = least if nearest is None else whole("nearest", nearest, least)
        self.embeddings = as_array("embeddings", embeddings)
        self._neighbours: WeakKeyDictionary[Catalog, Neighbours] = WeakKeyDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_neighbours": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _neighbours=WeakKeyDictionary())

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        if catalog not in self._neighbours:
            cast = self._cast(catalog, seed)
            self._neighbours[catalog] = Neighbours(cast, self.embeddings, self.nearest)
        senders, lineups, _, _ = self._play(catalog, seed, epoch, numbers)
        dice = self._dice(seed, epoch, numbers)
        chosen = dice.fork("nearest").order(self.nearest)[:, : self.game.candidates - 1]
        neighbours = self._neighbours[catalog].of(lineups[:, 0])
        lineups[:, 1:] = np.take_along_axis(neighbours, chosen, axis=1)
        return self._shuffled(dice, catalog._table, senders, lineups)


class AcrossSplits(Variant):
    """Senders and targets come from one split, and distractors from another.

    The loader takes a catalog that holds both, and the item numbers are that catalog's.
    """

    def __init__(self, game: Game, *, targets: Catalog, distractors: Catalog) -> None:
        super().__init__(game, "classes", "any")
        instance_of("targets", targets, Catalog)
        instance_of("distractors", distractors, Catalog)
        self.targets, self.distractors = targets, distractors

    def epoch_length(self, catalog: Catalog) -> int:
        return len(self._cast(self.targets, 0).senders.items)

    def _cast(self, catalog: Catalog, seed: int) -> Cast:
        # A pool asks least of the targets' split, which may have fewer than K classes.
        return dealer_for(catalog, replace(self.game, distractors="batch"), seed).cast

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        dice, table = self._dice(seed, epoch, numbers), catalog._table
        cast, run = self._cast(self.targets, seed), Dice.seeded(seed).fork("splits").fork(epoch)
        senders = cast.draw_senders(run, dice.fork("sender"), 0, 0, numbers)
        targets = cast.targets_of(dice.fork("target"), senders)
        senders, targets = (_within(catalog, self.targets, items) for items in (senders, targets))

        # Of K others, at most one can clash with the target. That one goes, or else a random one.
        others = self._play(self.distractors, seed, epoch, numbers).candidates
        others = _within(catalog, self.distractors, others)
        units = table.labels if self.game.distractors == "classes" else table.instances
        clashes = units[others] == units[targets, None]
        dropped = dice.fork("dropped").below(others.shape[1])
        dropped = np.where(clashes.any(axis=1), clashes.argmax(axis=1), dropped)
        kept = others[np.arange(others.shape[1]) != dropped[:, None]].reshape(len(others), -1)
        return self._shuffled(dice, table, senders, np.column_stack([targets, kept]))


def _within(whole: Catalog, part: Catalog, items: Ints) -> Ints:
    """The numbers that a part's items have in the whole."""
    records, wanted = whole._table.records, part._table.records[items]
    found = np.searchsorted(records, wanted)
    if part._pipeline is not whole._pipeline or (records.take(found, mode="clip") != wanted).any():
        raise OptionError("AcrossSplits needs the loader's catalog to be the one that was split")
    return found
