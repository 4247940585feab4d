"""Variants in where distractors come from."""

from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import OptionError
from .._features import Features
from .._games.cast import Cast
from .._games.dealer import Deal
from .._games.dice import Dice
from .._games.game import Game
from .._loader.catalog import Catalog
from .._options import as_array, instance_of, one_of, probability, whole
from .._rows.features.encoding import features_on_host
from ._neighbours import Neighbours
from ._variant import Variant, dealer_for

Found = TypeVar("Found")


class _ForEachCatalog(WeakKeyDictionary[Catalog, Found]):
    """What a sampler has worked out. A pickled copy works it out again."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), ()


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
        embeddings: A `Features`, or `[items, D]` in the catalog's order. Only the receiver's view
            is used. A `Features` is encoded once for both the sampler and its loader.
        nearest: How many neighbours to draw from uniformly. By default K - 1, so all are shown.
        fair: Choose the target only once the candidates stand, uniformly among them. They then say
            nothing of which it is. Items with many close neighbours become targets more often.
    """

    fair = False

    def __init__(
        self, game: Game, embeddings: Any, *, nearest: int | None = None, fair: bool = False
    ) -> None:
        super().__init__(game, "any", "other_class", "same_class")
        one_of("fair", fair, (False, True))
        if fair and game.weights is not None:
            raise OptionError("with fair=True, the targets would not follow the game's weights")
        self.fair = fair
        least = game.candidates - 1
        self.nearest = least if nearest is None else whole("nearest", nearest, least)
        is_features = isinstance(embeddings, Features)
        self.embeddings = embeddings if is_features else as_array("embeddings", embeddings)
        self._neighbours = _ForEachCatalog[Neighbours]()

    def _rows(self, catalog: Catalog, cast: Cast) -> NDArray[Any]:
        if not isinstance(self.embeddings, Features):
            return np.asarray(self.embeddings)
        items = cast.receivers.items
        found = features_on_host(catalog._pipeline, self.embeddings, cast.table.records[items])
        if found.is_complex():
            found = torch.view_as_real(found)
        # NumPy lacks bfloat16. The other view's rows stay untouched, and so take no memory.
        found = found.flatten().to(torch.promote_types(found.dtype, torch.float32))
        rows = np.zeros((len(catalog), len(found) // len(items)), found.numpy().dtype)
        rows[items] = found.view(len(items), -1).numpy()
        return rows

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        cast = self._cast(catalog, seed)
        if catalog not in self._neighbours:
            # If any candidate may become the target, no two may share a class.
            distinct = self.fair and self.game.distractors == "other_class"
            rows = self._rows(catalog, cast)
            self._neighbours[catalog] = Neighbours(cast, rows, self.nearest, distinct)
        senders, lineups, _, _ = self._play(catalog, seed, epoch, numbers)
        dice = self._dice(seed, epoch, numbers)
        chosen = dice.fork("nearest").order(self.nearest)[:, : self.game.candidates - 1]
        neighbours = self._neighbours[catalog].of(lineups[:, 0])
        lineups[:, 1:] = np.take_along_axis(neighbours, chosen, axis=1)
        if self.fair:
            order = dice.fork("target").order(self.game.candidates)
            lineups = np.take_along_axis(lineups, order, axis=1)
            senders = cast.senders_of(dice.fork("sender"), lineups[:, 0])
        return self._shuffled(dice, catalog._table, senders, lineups)


class AcrossSplits(Variant):
    """Senders and targets come from one split, and distractors from another.

    The loader takes a catalog that holds both, and the item numbers are that catalog's.
    """

    def __init__(self, game: Game, *, targets: Catalog, distractors: Catalog) -> None:
        super().__init__(game, "classes", "any")
        if not isinstance(game.weights, str | None):
            raise OptionError("AcrossSplits plays in two catalogs, so its weights must be a column")
        instance_of("targets", targets, Catalog)
        instance_of("distractors", distractors, Catalog)
        self.targets, self.distractors = targets, distractors
        self._numbers = _ForEachCatalog[tuple[Ints, Ints]]()

    def epoch_length(self, catalog: Catalog) -> int:
        return len(self._cast(self.targets, 0).senders.items)

    def _cast(self, catalog: Catalog, seed: int) -> Cast:
        # A pool asks least of the targets' split, which may have fewer than K classes.
        return dealer_for(catalog, replace(self.game, distractors="batch"), seed).cast

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        dice, table = self._dice(seed, epoch, numbers), catalog._table
        cast, run = self._cast(self.targets, seed), Dice.seeded(seed).fork("splits").fork(epoch)
        senders, targets = cast.pairs(run, dice, 0, 0, numbers)
        of_targets, of_distractors = self._numbers_in(catalog)
        senders, targets = of_targets[senders], of_targets[targets]

        # Of K others, at most one can clash with the target. That one goes, or else a random one.
        others = of_distractors[self._play(self.distractors, seed, epoch, numbers).candidates]
        units = table.labels if self.game.distractors == "classes" else table.instances
        clashes = units[others] == units[targets, None]
        dropped = dice.fork("dropped").below(others.shape[1])
        dropped = np.where(clashes.any(axis=1), clashes.argmax(axis=1), dropped)
        kept = others[np.arange(others.shape[1]) != dropped[:, None]].reshape(len(others), -1)
        return self._shuffled(dice, table, senders, np.column_stack([targets, kept]))

    def _numbers_in(self, whole: Catalog) -> tuple[Ints, Ints]:
        if whole not in self._numbers:
            try:
                numbers = whole.index_of(self.targets), whole.index_of(self.distractors)
            except OptionError as error:
                raise OptionError(
                    f"AcrossSplits needs the loader's catalog to be the one that was split: {error}"
                ) from error
            self._numbers[whole] = numbers
        return self._numbers[whole]
