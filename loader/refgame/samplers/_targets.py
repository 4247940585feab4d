"""Variants in what the sender sees, and in how many candidates are right."""

from functools import partial

import numpy as np

from .._arrays import Flags, Ints
from .._errors import OptionError
from .._games.dealer import Deal
from .._games.dice import Dice
from .._games.game import Game
from .._games.lineups import UNSHOWN
from .._loader.catalog import Catalog, table_of
from .._options import one_of, probability, whole
from ._variant import OWN_LINEUPS, Variant


class SenderSeesAll(Variant):
    """The sender sees K images: its usual one first, then the distractors in its own view.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        sampler = rg.samplers.SenderSeesAll(rg.Game(3))
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
        assert batch.sender.shape == batch.candidates.shape
    """

    _group_options = ("within", "at_least")

    def __init__(self, game: Game) -> None:
        super().__init__(game, *OWN_LINEUPS)

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        senders, lineups = self._play(catalog, seed, epoch, numbers)
        dice = self._dice(seed, epoch, numbers)
        table = table_of(catalog)
        others = lineups[:, 1:].copy()
        if table.views[senders[0]] != table.views[others[0, 0]]:
            # The sender sees each distractor's instance in its own view, or failing that its class.
            roster = self._cast(catalog, seed).senders
            picks = dice.each(others.shape[1])
            instances = table.instances[others]
            labels = table.labels[others]
            is_shown = others != UNSHOWN
            in_view = is_shown & (roster.by_instance.length[instances] > 0)
            by_class = is_shown & ~in_view
            others[in_view] = roster.of_instance(picks[in_view], instances[in_view])
            others[by_class] = roster.of_class(picks[by_class], labels[by_class])
        deal = self._shuffled(dice, table, senders, lineups)
        return deal._replace(sender=np.column_stack([senders, others]))


class AbsentTarget(Variant):
    """With probability `p`, another distractor takes the target's place, and the label is K.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        sampler = rg.samplers.AbsentTarget(rg.Game(4), p=0.5)
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
        is_absent = batch.target == 4
    """

    _group_options = ("within",)

    def __init__(self, game: Game, p: float) -> None:
        super().__init__(game, *OWN_LINEUPS)
        self.p = probability("p", p)
        if game.distractors == "any" and game.match != "instance":
            raise OptionError("with distractors='any', another of the class could stand in")

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        size = self.game.candidates
        dice = self._dice(seed, epoch, numbers)
        # With one candidate to spare, either the target or the last distractor is left out.
        senders, lineups = self._play(catalog, seed, epoch, numbers, candidates=size + 1)
        absent = dice.fork("absent").uniform() < self.p
        shown = np.where(absent[:, None], lineups[:, 1:], lineups[:, :-1])
        deal = self._shuffled(dice, table_of(catalog), senders, shown)
        return deal._replace(target=np.where(absent, size, deal.target))


class SeveralTargets(Variant):
    """Both players see K images of the receiver's view, of which `targets` share one class.

    `info["sender_mask"]` and `info["correct"]` mark those for each player, and `target` is the
    receiver's first. With `shared`, both see the same images, in different orders. Without it,
    they have none in common. `shuffle=False` puts the right images first, so it is only for
    receivers that score each candidate without knowing its place.

    The distractors also come in sets of `targets` from one class, so K must be a multiple of that.
    With `distractors="other_class"` they come one by one, and a repeated class shows the targets.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        sampler = rg.samplers.SeveralTargets(rg.Game(6), targets=2)
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
        assert batch.info["correct"].sum() == 8 * 2
    """

    shuffle = True  # For pickles from before this option.

    def __init__(
        self, game: Game, targets: int, *, shared: bool = True, shuffle: bool = True
    ) -> None:
        super().__init__(game, "classes", "other_class")
        if game.sender not in (None, game.receiver):
            raise OptionError("in SeveralTargets, both players see the receiver's view")
        one_of("shared", shared, (False, True))
        one_of("shuffle", shuffle, (False, True))
        self.targets = whole("targets", targets, 2, game.candidates - 1)
        self.shared = shared
        self.shuffle = shuffle

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        dice = self._dice(seed, epoch, numbers)
        draw = self._in_sets if self.game.distractors == "classes" else self._one_by_one
        right, wrong = draw(catalog, seed, epoch, numbers)

        def seen_by(player: int) -> tuple[Ints, Flags]:
            own = slice(None) if self.shared else slice(player, None, 2)
            images = np.column_stack([right[:, own], wrong[:, own]])
            order = dice.fork(player).order(self.game.candidates)
            if not self.shuffle:
                right_first = np.argsort(order >= self.targets, axis=1, kind="stable")
                order = np.take_along_axis(order, right_first, axis=1)
            return np.take_along_axis(images, order, axis=1), order < self.targets

        sender, sender_mask = seen_by(0)
        candidates, correct = seen_by(1)
        info = {"sender_mask": sender_mask, "correct": correct}
        return Deal(sender, candidates, correct.argmax(axis=1), info)

    def _in_sets(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> tuple[Ints, Ints]:
        """The right and the wrong images. Players who share none take turns along each row."""
        classes, left_over = divmod(self.game.candidates, self.targets)
        if left_over:
            raise OptionError(
                f"the {self.targets} targets would stand out as the most common class, unless the "
                f"candidates are a multiple of {self.targets}; got {self.game.candidates}. To play "
                "such games all the same, use distractors='other_class'"
            )
        per_class = self.targets if self.shared else 2 * self.targets
        _, lineups = self._play(catalog, seed, epoch, numbers, match="instance", candidates=classes)
        firsts = lineups.ravel()
        dice = Dice(self._dice(seed, epoch, numbers).fork("sets").each(classes).bits.ravel())
        mates = self._classmates(catalog, dice, firsts, per_class - 1)
        images = np.column_stack([firsts, mates]).reshape(len(numbers), -1)
        return images[:, :per_class], images[:, per_class:]

    def _one_by_one(
        self, catalog: Catalog, seed: int, epoch: int, numbers: Ints
    ) -> tuple[Ints, Ints]:
        """As `_in_sets`, with distractors from any other classes."""
        copies = 1 if self.shared else 2
        # Two games with the same target: one gives its class's images, the other the distractors.
        draw = self.game.draw or "epoch"  # The default would even each out in its own way.
        play = partial(self._play, catalog, seed, epoch, numbers, match="instance", draw=draw)
        _, right = play(candidates=copies * self.targets, distractors="same_class")
        _, lineups = play(candidates=copies * (self.game.candidates - self.targets) + 1)
        return right, lineups[:, 1:]
