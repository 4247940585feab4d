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
from .._loader.catalog import Catalog, opened_of, table_of
from .._options import as_array, instance_of, one_of, probability, whole
from ._neighbours import Neighbours
from ._variant import Variant, dealer_for

Found = TypeVar("Found")


class _ForEachCatalog(WeakKeyDictionary[Catalog, Found]):
    """What a sampler has worked out for each living catalog. Its pickle is empty."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), ()


class MixedDistractors(Variant):
    """Each distractor is from the target's class with probability `p`, and else as in `game`.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        sampler = rg.samplers.MixedDistractors(rg.Game(4), p=0.3)
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
    """

    def __init__(self, game: Game, p: float) -> None:
        super().__init__(game, "classes", "other_class")
        if game.match != "instance":
            raise OptionError("MixedDistractors needs match='instance', or they would be right too")
        self.p = probability("p", p)

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        senders, usual = self._play(catalog, seed, epoch, numbers)
        _, alike = self._play(catalog, seed, epoch, numbers, distractors="same_class")
        dice = self._dice(seed, epoch, numbers)
        is_alike = dice.fork("alike").each(self.game.candidates).uniform() < self.p
        return self._shuffled(dice, table_of(catalog), senders, np.where(is_alike, alike, usual))


class HardDistractors(Variant):
    """Distractors are among the target's `nearest` neighbours by cosine similarity.

    Args:
        game: Its distractors, `"any"`, `"other_class"` or `"same_class"`, limit the neighbours.
        embeddings: A `Features`, or `[items, D]` in the catalog's order. Only the receiver's view
            is used. A `Features` is encoded once for both the sampler and its loader.
        nearest: How many neighbours to draw from uniformly. By default K - 1, so all are shown.
        fair: Choose the target only once the candidates stand, uniformly among them. They then say
            nothing of which it is. Items with many close neighbours become targets more often.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        embeddings = catalog.load(rg.Pixels(8)).flatten(1)  # Or a model's.
        game = rg.Game(4, distractors="any")
        sampler = rg.samplers.HardDistractors(game, embeddings, nearest=10, fair=True)
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
    """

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
        """The embeddings as `[items, D]`."""
        if not isinstance(self.embeddings, Features):
            return np.asarray(self.embeddings)
        items = cast.receivers.items
        found = opened_of(catalog).features_on_host(self.embeddings, cast.table.records[items])
        if found.is_complex():
            found = torch.view_as_real(found)
        # NumPy has no bfloat16.
        found = found.flatten().to(torch.promote_types(found.dtype, torch.float32))
        # The other view's rows are never written, and so take no memory.
        rows = np.zeros((len(catalog), len(found) // len(items)), found.numpy().dtype)
        rows[items] = found.view(len(items), -1).numpy()
        return rows

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        cast = self._cast(catalog, seed)
        if catalog not in self._neighbours:
            # If any candidate may become the target, no two may share a class.
            one_per_class = self.fair and self.game.distractors == "other_class"
            rows = self._rows(catalog, cast)
            self._neighbours[catalog] = Neighbours(cast, rows, self.nearest, one_per_class)
        senders, lineups = self._play(catalog, seed, epoch, numbers)
        dice = self._dice(seed, epoch, numbers)
        chosen = dice.fork("nearest").order(self.nearest)[:, : self.game.candidates - 1]
        neighbours = self._neighbours[catalog].of(lineups[:, 0])
        lineups[:, 1:] = np.take_along_axis(neighbours, chosen, axis=1)
        if self.fair:
            order = dice.fork("target").order(self.game.candidates)
            lineups = np.take_along_axis(lineups, order, axis=1)
            senders = cast.senders_of(dice.fork("sender"), lineups[:, 0])
        return self._shuffled(dice, table_of(catalog), senders, lineups)


class AcrossSplits(Variant):
    """Senders and targets come from one split, and distractors from another.

    The loader takes a catalog that holds both, and the item numbers are that catalog's.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        train, test = catalog.split(classes=3)
        sampler = rg.samplers.AcrossSplits(rg.Game(4), targets=test, distractors=train)
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
    """

    def __init__(self, game: Game, *, targets: Catalog, distractors: Catalog) -> None:
        super().__init__(game, "classes", "any")
        if not isinstance(game.weights, str | None):
            raise OptionError("AcrossSplits plays in two catalogs, so its weights must be a column")
        instance_of("targets", targets, Catalog)
        instance_of("distractors", distractors, Catalog)
        self.targets = targets
        self.distractors = distractors
        self._numbers = _ForEachCatalog[tuple[Ints, Ints]]()

    def epoch_length(self, catalog: Catalog) -> int:
        return len(self._cast(self.targets, 0).senders.items)

    def _cast(self, catalog: Catalog, seed: int) -> Cast:
        # The targets' split may have fewer than K classes, which only a pool's rules accept.
        return dealer_for(catalog, replace(self.game, distractors="batch"), seed).cast

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        table = table_of(catalog)
        dice = self._dice(seed, epoch, numbers)
        # The epoch is in the die, so each one starts the senders' shuffles afresh.
        run = Dice.seeded(seed).fork("splits").fork(epoch)
        cast = self._cast(self.targets, seed)
        senders, targets = cast.pairs(run, dice, epoch=0, games=0, numbers=numbers)
        of_targets, of_distractors = self._numbers_in(catalog)
        senders = of_targets[senders]
        targets = of_targets[targets]

        # A game of the other split gives K items. At most one clashes with the target, by its
        # class or its instance. That one is dropped, or else a random one.
        _, lineups = self._play(self.distractors, seed, epoch, numbers)
        others = of_distractors[lineups]
        units = table.labels if self.game.distractors == "classes" else table.instances
        clashes = units[others] == units[targets, None]
        dropped = dice.fork("dropped").below(others.shape[1])
        dropped = np.where(clashes.any(axis=1), clashes.argmax(axis=1), dropped)
        kept = others[np.arange(others.shape[1]) != dropped[:, None]].reshape(len(others), -1)
        return self._shuffled(dice, table, senders, np.column_stack([targets, kept]))

    def _numbers_in(self, catalog: Catalog) -> tuple[Ints, Ints]:
        """The numbers that the two splits' items have in the loader's catalog."""
        if catalog not in self._numbers:
            try:
                numbers = catalog.index_of(self.targets), catalog.index_of(self.distractors)
            except OptionError as error:
                raise OptionError(
                    f"AcrossSplits needs the loader's catalog to be the one that was split: {error}"
                ) from error
            self._numbers[catalog] = numbers
        return self._numbers[catalog]
