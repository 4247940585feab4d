"""Deals the games that an audit looks at, and knows which of them depend on each other."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from .._arrays import Flags, Ints
from .._errors import OptionError
from .._games.dealer import Deal, Dealer, copies_of_targets
from .._games.dice import Dice

# Games are dealt in stretches, each from its own epoch. A stretch is long enough to hold whole runs
# of most samplers, and there are enough stretches to measure how much a score varies.
_GAMES, _STRETCH = 40_000, 400
_FEWEST_STRETCHES, _MOST_STRETCHES = 100, 1000
_MOST_CANDIDATES = 1_000_000
# Recorded games on fewer line-ups than this, such as one set of tangrams, are grouped more finely.
_FEWEST_LINEUPS = 60


class Played(NamedTuple):
    """Games with a line-up each, in which some candidate is right."""

    sender: Ints
    """The sender's image, or -1 if it has none."""
    candidates: Ints
    """`[games, K]`, with -1 where a game has fewer."""
    is_right: Flags
    groups: Ints
    """Games of different groups are independent. Those of one may be copies, or share a pool."""

    @property
    def is_shown(self) -> Flags:
        return self.candidates >= 0

    def where(self, is_chosen: Flags) -> Self:
        chosen: list[Any] = [values[is_chosen] for values in self]
        return type(self)(*chosen)

    def halves(self, dice: Dice) -> tuple[Self, Self]:
        """Each group goes to one half, whole."""
        names, groups = np.unique(self.groups, return_inverse=True)
        is_first = _sample(dice, len(names), len(names))[groups] < len(names) // 2
        return self.where(is_first), self.where(~is_first)


def play(dealer: Dealer, pool: int | None, dice: Dice) -> tuple[Played, float]:
    """A sample of the games, and the share that was left out because no candidate is right."""
    step = pool or 1
    length = dealer.games - dealer.games % step
    size = min(length, math.ceil(_STRETCH / step) * step)
    is_fixed = dealer.is_fixed or _ignores_the_epoch(
        dealer, np.arange(size).reshape(-1, step), pool
    )
    if is_fixed:
        starts = np.arange(0, length, size)
        starts = starts[_sample(dice.fork("starts"), len(starts), _FEWEST_STRETCHES)]
    else:
        count = min(max(_GAMES // size, _FEWEST_STRETCHES), _MOST_STRETCHES)
        starts = (
            dice.fork("starts").fork(np.arange(count)).below((length - size) // step + 1) * step
        )

    stretches = []
    for number, start in enumerate(starts.tolist()):
        numbers = np.arange(start, min(start + size, length))
        deal = dealer.deal(0 if is_fixed else number, numbers.reshape(-1, pool or len(numbers)))
        most = max(1, _MOST_CANDIDATES // (len(starts) * deal.candidates.shape[-1]))
        kept = _sample(dice.fork("kept").fork(number), len(numbers), most)
        stretches.append(_own_lineups(deal, kept, group=number))

    played = _joined(stretches)
    has_answer = played.is_right.sum(axis=1) > 0
    played = played.where(has_answer)
    if is_fixed:
        played = played._replace(groups=_groups_by_lineup(played))
    return played, float(1 - has_answer.mean())


def _ignores_the_epoch(dealer: Dealer, pools: Ints, pool: int | None) -> bool:
    numbers = pools if pool else pools.T
    first, *later = (dealer.deal(epoch, numbers)[:3] for epoch in range(3))
    return all(all(map(np.array_equal, first, other)) for other in later)


def _sample(dice: Dice, total: int, most: int) -> Ints:
    """At most so many different numbers below `total`, in a random order."""
    return np.argsort(dice.fork(np.arange(total)).bits, kind="stable")[:most]


def _own_lineups(deal: Deal, kept: Ints, group: int) -> Played:
    """Some games of a deal. Those of a shared pool each get it as their own candidates."""
    games = np.unravel_index(kept, deal.target.shape)
    is_pool = deal.candidates.ndim == 2
    candidates = deal.candidates[games[0] if is_pool else games]
    is_right = copies_of_targets(candidates, deal.target[games])
    if "correct" in deal.info:
        correct = deal.info["correct"][games]
        if correct.shape != candidates.shape:
            raise OptionError(
                f"info['correct'] must mark each game's {candidates.shape[1]} candidates; "
                f"got the shape {list(correct.shape[1:])} for a game"
            )
        is_right |= correct.astype(bool)

    return Played(_senders(deal)[games], candidates, is_right, np.full(len(kept), group))


def _senders(deal: Deal) -> Ints:
    """Of a sender's row of images, the first that is marked as a target, or else the first."""
    rows = deal.sender
    if rows.ndim == 2:
        return rows
    if not rows.size:
        return np.full(deal.target.shape, -1)
    marked = deal.info.get("sender_mask")
    if marked is None or marked.shape != rows.shape:
        return rows[..., 0]
    return np.take_along_axis(rows, marked.argmax(axis=2, keepdims=True), axis=2)[..., 0]


def _joined(stretches: list[Played]) -> Played:
    """A sampler may change the number of candidates from epoch to epoch."""
    width = max(stretch.candidates.shape[1] for stretch in stretches)
    padded = []
    for sender, candidates, is_right, groups in stretches:
        missing = ((0, 0), (0, width - candidates.shape[1]))
        candidates = np.pad(candidates, missing, constant_values=-1)
        padded.append((sender, candidates, np.pad(is_right, missing), groups))
    return Played(*map(np.concatenate, zip(*padded, strict=True)))


def _groups_by_lineup(played: Played) -> Ints:
    """A list of games does not say which are copies or rounds, so their candidates must."""
    lineups, groups = np.unique(np.sort(played.candidates), axis=0, return_inverse=True)
    if len(lineups) < _FEWEST_LINEUPS:
        answers = np.sort(np.where(played.is_right, played.candidates, -1))
        _, groups = np.unique(np.column_stack([groups, answers]), axis=0, return_inverse=True)
    return groups
