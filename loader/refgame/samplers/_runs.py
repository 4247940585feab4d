"""Samplers that make a run of games from each game of another."""

import numpy as np

from .._arrays import Flags, Ints
from .._errors import OptionError
from .._games.cast import matches
from .._games.dealer import COPY_OF, Deal, copies_of_targets, may_have_several_answers
from .._games.dice import Dice
from .._games.game import Game
from .._loader.catalog import Catalog, table_of
from .._loader.sampler import Sampler, epoch_length, games_per_pool, most_games, require_game
from .._options import count
from ._distractors import AcrossSplits
from ._targets import AbsentTarget, SenderSeesAll, SeveralTargets
from ._variant import Variant, deal, dealer_for


class _Runs:
    """A sampler with `length` games in a row for each game of `game`."""

    def __init__(self, game: Game | Sampler, length: int) -> None:
        require_game(game)
        self.game = game
        self._length = length
        self.is_fixed = bool(getattr(game, "is_fixed", False))
        most = most_games(game)
        self.most_games = None if most is None else most * length

    def epoch_length(self, catalog: Catalog) -> int:
        if isinstance(self.game, Game):
            return dealer_for(catalog, self.game, 0).cast.senders.items.size * self._length
        return epoch_length(self.game, catalog) * self._length

    def _originals(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        """These games of `game`. One of a shared pool gets the pool as its own candidates."""
        size = games_per_pool(self.game)
        if isinstance(self.game, Game) and self.game.distractors == "batch":
            size = self.game.candidates
        # A game of a pool can only be dealt with the rest of it.
        step = size or 1
        firsts, which = np.unique(numbers - numbers % step, return_inverse=True)
        batches = firsts[:, None] + np.arange(step) if size else firsts[None]
        deals = [deal(self.game, catalog, seed, epoch, batch) for batch in batches]
        if size:
            deals = [one._replace(candidates=np.tile(one.candidates, (size, 1))) for one in deals]
        elif deals[0].candidates.ndim == 1:
            raise OptionError(
                f"{type(self).__name__} needs a pool's size: give the sampler games_per_pool"
            )

        rows = which * step + numbers % step
        *arrays, infos = zip(*deals, strict=True)
        sender, candidates, target = (np.concatenate(parts)[rows] for parts in arrays)
        info = {name: np.concatenate([own[name] for own in infos])[rows] for name in infos[0]}
        return Deal(sender, candidates, target, info)


class Repeat(_Runs):
    """Plays each game `times` times in a row, with the same texts and crops, as GRPO needs.

    `info["copy_of"]` is the number of the game that was copied.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        batch = rg.GameLoader(catalog, rg.samplers.Repeat(rg.Game(4), 4), 8).batch(0)
        assert batch.info["copy_of"].tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    """

    def __init__(self, game: Game | Sampler, times: int) -> None:
        self.times = count("times", times)
        super().__init__(game, self.times)

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        originals = np.asarray(numbers) // self.times
        dealt = self._originals(catalog, seed, epoch, originals)
        # A game that is itself a copy keeps the number that it has.
        return dealt._replace(info={COPY_OF: originals, **dealt.info})


class Rounds(_Runs):
    """Plays `rounds` games in a row on each line-up of `game`, newly ordered each time.

    Every candidate is the target once before any is again, and the sender always sees the same
    image for it. `info` has `context`, the line-up's number, and `round`, both from 0.

    Only a `Game` tells what the sender sees for a new target. So with fixed games or a sampler of
    your own, the sender must see the target itself, or nothing. Their columns are left out.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        batch = rg.GameLoader(catalog, rg.samplers.Rounds(rg.Game(4), 8), 8).batch(0)
        assert batch.info["round"].tolist() == list(range(8))
    """

    def __init__(self, game: Game | Sampler, rounds: int) -> None:
        self.rounds = count("rounds", rounds)
        super().__init__(game, self.rounds)
        if isinstance(game, AbsentTarget | AcrossSplits | SeveralTargets):
            raise OptionError(
                f"in Rounds each candidate is the one target in turn, which {type(game).__name__} "
                "does not allow"
            )

    def deal(self, catalog: Catalog, seed: int, epoch: int, numbers: Ints) -> Deal:
        context, round_ = np.divmod(numbers, self.rounds)
        original = self._originals(catalog, seed, epoch, context)
        lineups = original.candidates
        is_shown = lineups >= 0
        games = np.arange(len(lineups))
        dice = Dice.seeded(seed).fork("rounds").fork(0 if self.is_fixed else epoch).fork(context)

        lap, turn = np.divmod(round_, is_shown.sum(axis=1))
        chosen = _order(dice.fork("targets").fork(lap), is_shown)[games, turn]
        order = _order(dice.fork("order").fork(round_), is_shown)
        candidates = np.take_along_axis(lineups, order, axis=1)
        target = (order == chosen[:, None]).argmax(axis=1)

        info = {"context": context, "round": round_}
        if "shown" in original.info:
            info["shown"] = is_shown
        rules = self.game.game if isinstance(self.game, Variant) else self.game
        if not original.sender.size:
            return Deal(original.sender, candidates, target, info)
        if not isinstance(rules, Game):
            _require_sight_of_targets(original)
            if "correct" in original.info:
                info["correct"] = copies_of_targets(candidates, target)
            return Deal(lineups[games, chosen], candidates, target, info)

        cast = dealer_for(catalog, rules, seed).cast
        senders = np.full_like(lineups, -1)
        picks = dice.fork("senders").each(lineups.shape[1])
        senders[is_shown] = cast.senders_of(picks[is_shown], lineups[is_shown])
        sender = senders[games, chosen]
        # Distractors that share a class are all right once one of them is the target.
        may_share = rules.distractors == "other_class" and rules.match != "instance"
        if may_share or may_have_several_answers(rules):
            right = matches(table_of(catalog), rules.match, sender[:, None], candidates)
            info["correct"] = right & is_shown
        if isinstance(self.game, SenderSeesAll):
            seen = _order(dice.fork("sender's order").fork(round_), is_shown)
            others = seen[seen != chosen[:, None]].reshape(len(games), -1)
            sender = np.column_stack([sender, np.take_along_axis(senders, others, axis=1)])
        return Deal(sender, candidates, target, info)


def _order(dice: Dice, is_shown: Flags) -> Ints:
    """A shuffle of each game's places, in which the unshown stay last."""
    lots = dice.each(is_shown.shape[1]).uniform()
    return np.argsort(np.where(is_shown, lots, 1), axis=1, kind="stable")


def _require_sight_of_targets(games: Deal) -> None:
    """Refuses games in which more is right than the very image that the sender sees."""
    right = games.info.get("correct", copies_of_targets(games.candidates, games.target))
    if games.sender.ndim != 1 or (right != (games.candidates == games.sender[:, None])).any():
        raise OptionError(
            "Rounds cannot tell what the sender would see for another target: give it a Game, or "
            "games in which the sender sees the one right image itself"
        )
