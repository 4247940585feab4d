"""Variants in what the sender sees, and in how many candidates are right."""

from functools import partial

import numpy as np

from .._arrays import Flags, Ints
from .._errors import OptionError
from .._games.dealer import Deal
from .._games.game import Game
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
            in_view = roster.by_instance.length[instances] > 0
            others[in_view] = roster.of_instance(picks[in_view], instances[in_view])
            others[~in_view] = roster.of_class(picks[~in_view], labels[~in_view])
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
    they have none in common.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        sampler = rg.samplers.SeveralTargets(rg.Game(6), targets=2)
        batch = rg.GameLoader(catalog, sampler, 8).batch(0)
        assert batch.info["correct"].sum() == 8 * 2
    """

    def __init__(self, game: Game, targets: int, *, shared: bool = True) -> None:
        super().__init__(game, "classes", "other_class")
        if game.sender not in (None, game.receiver):
            raise OptionError("in SeveralTargets, both players see the receiver's view")
        one_of("shared", shared, (False, True))
        self.targets = whole("targets", targets, 2, game.candidates - 1)
        self.shared = shared

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        size = self.game.candidates
        sets = 1 if self.shared else 2
        # Two games with the same target: one gives its class's images, the other the distractors.
        play = partial(self._play, catalog, seed, epoch, numbers, match="instance")
        _, right = play(candidates=sets * self.targets, distractors="same_class")
        _, lineups = play(candidates=sets * (size - self.targets) + 1)
        wrong = lineups[:, 1:]
        dice = self._dice(seed, epoch, numbers)

        def seen_by(player: int) -> tuple[Ints, Flags]:
            own = slice(None) if self.shared else slice(player, None, 2)
            images = np.column_stack([right[:, own], wrong[:, own]])
            order = dice.fork(player).order(size)
            return np.take_along_axis(images, order, axis=1), order < self.targets

        sender, sender_mask = seen_by(0)
        candidates, correct = seen_by(1)
        info = {"sender_mask": sender_mask, "correct": correct}
        return Deal(sender, candidates, correct.argmax(axis=1), info)
