"""Variants in where distractors come from."""

from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch

from .._arrays import Flags, Ints
from .._errors import OptionError
from .._features import Features
from .._games.cast import Cast
from .._games.dealer import Deal, shuffled
from .._games.dice import Dice
from .._games.evening import evened, heavy_groups
from .._games.game import Game
from .._loader.catalog import Catalog, table_of
from .._loader.searches import search_of
from .._options import as_array, instance_of, one_of, probability, whole
from ._embeddings import present_values
from ._neighbours import Neighbours
from ._variant import Variant, dealer_for

Found = TypeVar("Found")


class _ForEachCatalog(WeakKeyDictionary[Catalog, Found]):
    """What a sampler has worked out for each living catalog. Its pickle is empty."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), ()


class MixedDistractors(Variant):
    """Each distractor is from the target's class with probability `p`.

    Any two distractors share a class just as often, so a repeated class does not show the target.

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
        self._heavy_classes = _ForEachCatalog[Ints]()

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        size = self.game.candidates
        senders, lineups = self._play(catalog, seed, epoch, numbers, distractors="classes")
        dice = self._dice(seed, epoch, numbers)
        firsts = self._firsts_of_classes(dice.fork("alike"))
        games, places = np.nonzero(firsts != np.arange(size))
        # Places with the same first have the same die, and each takes another of its classmates.
        leaders = firsts[games, places]
        mates = self._classmates(
            catalog, dice[games].fork(leaders), lineups[games, leaders], size - 1
        )
        lineups[games, places] = mates[np.arange(len(games)), places - 1]

        if self.game.draw != "epoch":
            self._hide_heavy_instances(catalog, dice, senders, lineups, firsts == 0)
        return self._shuffled(dice, table_of(catalog), senders, lineups)

    def _hide_heavy_instances(
        self, catalog: Catalog, dice: Dice, senders: Ints, lineups: Ints, is_alike: Flags
    ) -> None:
        """An instance with over 1/K of its class's targets cannot be a classmate often enough.

        So in such a class, any of those that are shown becomes the target. This works in place.
        """
        size = self.game.candidates
        cast = dealer_for(catalog, replace(self.game, distractors="classes"), 0).cast
        if catalog not in self._heavy_classes:
            heavy = heavy_groups(cast.instance_weights, cast.instance_labels, size)
            self._heavy_classes[catalog] = heavy
        games = np.flatnonzero(np.isin(cast.table.labels[senders], self._heavy_classes[catalog]))
        lots = dice[games].fork("target").each(size).uniform()
        chosen = np.where(is_alike[games], lots, -1).argmax(axis=1)
        lineups[games, 0], lineups[games, chosen] = lineups[games, chosen], lineups[games, 0]
        senders[games] = cast.senders_of(dice[games].fork("sender"), lineups[games, 0])

    def _firsts_of_classes(self, dice: Dice) -> Ints:
        """For each place in each game, the first place that is to have the same class.

        This is the Chinese restaurant process: a place joins an earlier one or starts a class, at
        such odds that any two places are together with probability `p`, and none is special.
        """
        size = self.game.candidates
        games = np.arange(len(dice.bits))
        firsts = np.tile(np.arange(size), (len(games), 1))
        for place in range(1, size):
            own = dice.fork(place)
            joins = own.fork("joins").uniform() < place * self.p / (place * self.p + 1 - self.p)
            earlier = own.fork("whom").below(place)
            firsts[:, place] = np.where(joins, firsts[games, earlier], place)
        return firsts


class HardDistractors(Variant):
    """The candidates are an image and some of its nearest neighbours by cosine similarity.

    The target is chosen only once they stand, uniformly among them, so they say nothing of which it
    is. Items with many close neighbours therefore become targets more often.

    Args:
        game: Its distractors, `"any"`, `"other_class"` or `"same_class"`, limit the neighbours.
            Unless its match is `"instance"`, they are from other classes, or they would be right.
        embeddings: A `Features`, or `[items, D]` in the catalog's order. Only the receiver's view
            is used. A loader keeps the values that they have when it is made.
        nearest: How many neighbours to draw from uniformly. By default K - 1, so all are shown.
        fair: `False` plays the game's own targets, each among its neighbours, as some papers do.
            A receiver can then find most of them with no message.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        embeddings = catalog.load(rg.Pixels(8)).flatten(1)  # Or a model's.
        sampler = rg.samplers.HardDistractors(rg.Game(4, distractors="any"), embeddings)
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
    """

    def __init__(
        self, game: Game, embeddings: Any, *, nearest: int | None = None, fair: bool = True
    ) -> None:
        super().__init__(game, "any", "other_class", "same_class")
        one_of("fair", fair, (False, True))
        self.fair = fair
        least = game.candidates - 1
        self.nearest = least if nearest is None else whole("nearest", nearest, least)
        if isinstance(embeddings, torch.Tensor):
            embeddings = embeddings.detach()  # Not copied, so a later loader sees an update.
        elif not isinstance(embeddings, Features):
            embeddings = as_array("embeddings", embeddings)
        self.embeddings = embeddings

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        if self.fair and self.game.weights is not None:
            raise OptionError(
                "any candidate of HardDistractors may become the target, so targets would not "
                "follow the game's weights: leave those out, or give up fairness with fair=False"
            )
        senders, lineups = self._around_targets(catalog, seed, epoch, numbers)
        dice = self._dice(seed, epoch, numbers)
        if self.fair:
            order = dice.fork("target").order(self.game.candidates)
            lineups = np.take_along_axis(lineups, order, axis=1)
            senders = self._cast(catalog, seed).senders_of(dice.fork("sender"), lineups[:, 0])
        return self._shuffled(dice, table_of(catalog), senders, lineups)

    def _candidates(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Ints:
        """For `Pools`, which makes a target of each, and so can take a game with weights."""
        _, lineups = self._around_targets(catalog, seed, epoch, numbers)
        return shuffled(self._dice(seed, epoch, numbers), lineups)[0]

    def _around_targets(
        self, catalog: Catalog, seed: int, epoch: int, numbers: Ints
    ) -> tuple[Ints, Ints]:
        """The game's own senders, and line-ups of their targets and then neighbours of those."""
        neighbours = search_of(self, catalog, partial(self._start_search, catalog))
        draw = self.game.draw or "epoch"  # Evening out is for the game's own distractors.
        senders, lineups = self._play(catalog, seed, epoch, numbers, draw=draw)
        nearest = neighbours.of(lineups[:, 0])
        order = self._dice(seed, epoch, numbers).fork("nearest").order(nearest.shape[1])
        chosen = order[:, : self.game.candidates - 1]
        lineups[:, 1:] = np.take_along_axis(nearest, chosen, axis=1)
        return senders, lineups

    def _start_search(self, catalog: Catalog) -> Neighbours:
        dealer = dealer_for(catalog, self.game, 0)
        among: str = self.game.distractors
        if self.game.match != "instance":
            among = "other_class"
        if self.fair and among == "other_class":
            # If any candidate may become the target, no two may share a class.
            among = "classes"
        rules = f"{dealer.describe()} with nearest={self.nearest}, fair={self.fair}"
        rows = present_values(self.embeddings, catalog, dealer.cast.receivers.items)
        return Neighbours(dealer.cast, rows, self.nearest, among, rules)


class AcrossSplits(Variant):
    """Senders and targets come from one split, and distractors from another.

    The loader takes a catalog that holds both, and the item numbers are that catalog's. A receiver
    that can tell the splits apart needs no message.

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
        self._casts = _ForEachCatalog[Cast]()

    def epoch_length(self, catalog: Catalog) -> int:
        return len(self._cast(self.targets, 0).senders.items)

    def _cast(self, catalog: Catalog, seed: int) -> Cast:
        if catalog not in self._casts:
            # The targets' split may have fewer than K classes, which only a pool's rules accept.
            cast = dealer_for(catalog, replace(self.game, distractors="batch"), seed).cast
            self._casts[catalog] = evened(cast, self.game)
        return self._casts[catalog]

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
        # With `other_instance`, its class could hold the sender's own image, or all K.
        by_class = self.game.distractors == "classes" or self.game.match == "other_instance"
        rule = "classes" if by_class else "any"
        _, lineups = self._play(self.distractors, seed, epoch, numbers, distractors=rule)
        others = of_distractors[lineups]
        units = table.labels if by_class else table.instances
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
