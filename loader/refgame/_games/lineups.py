"""Chooses a target's companions so that a line-up says nothing about which member is the target.

A *unit* is a class or an instance, and its *rate* is the share of line-ups that it appears in.
Targets are drawn with unequal weights. A line-up of K distinct units hides its target exactly when
each unit's rate is K times its share of the targets. Drawing companions one by one by weight falls
short of that, since heavy units cannot appear twice.

So the wanted rates are split into a mixture of *layers*, each of which is easy to draw from. With
the units ranked by weight, a layer holds the first `forced` for certain, and fills up uniformly
from the rest of the first `reach`. A game picks a layer in proportion to what that adds to the
target's rate, and draws the other members from it.

A unit with more than 1/K of the weight cannot appear often enough. It is then in every line-up,
which leaves the least bias possible. The default draw has no such unit: see `evening.py`.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from .._arrays import Floats, Ints
from .dice import Dice, subset

UNSHOWN = -1
"""Stands in a line-up's last places, where a game has fewer candidates than others."""
Result = TypeVar("Result")


class _Layer(NamedTuple):
    forced: int
    reach: int
    share: float
    """The share of all line-ups that come from this layer or an earlier one."""
    rate: float
    """What those layers give a unit that was in reach, and not forced, in all of them."""


class Lineups:
    """Line-ups of `size` units from one group, or all that it has. None has the weight 0."""

    def __init__(self, weights: Floats, groups: Ints, size: int) -> None:
        self._size = size
        self._group = groups
        units = np.flatnonzero(weights)
        self._ranked = units[np.lexsort((-weights[units], groups[units]))]
        self._rank = np.zeros(len(weights), np.int64)
        self._rate = np.zeros(len(weights))
        self._last_layer = np.zeros(len(weights), np.int64)
        self._group_start = np.searchsorted(groups[self._ranked], np.arange(groups.max() + 2))

        own = groups[self._ranked]
        plans = for_each_group(partial(_plan, size=size), weights[self._ranked], own)
        rates, layers_in_reach, layers = zip(*plans, strict=True)
        played = np.unique(own)
        layer_groups = np.repeat(played, list(map(len, layers)))
        first_layers = np.searchsorted(layer_groups, own)
        self._rank[self._ranked] = np.arange(len(own)) - self._group_start[own]
        self._rate[self._ranked] = np.concatenate(rates)
        self._last_layer[self._ranked] = first_layers + np.concatenate(layers_in_reach) - 1
        forced, reach, shares, layer_rates = np.concatenate(layers).T
        self._forced, self._reach = forced.astype(np.int64), reach.astype(np.int64)
        # Group g's totals are shifted by 2g, so that one sorted array serves all groups.
        self._share_ends = shares + 2 * layer_groups
        self._rate_ends = layer_rates + 2 * layer_groups

    def companions(self, dice: Dice, targets: Ints) -> Ints:
        """The other `size - 1` units of each target's line-up."""
        rank = self._rank[targets]
        rate = self._rate[targets]
        group = self._group[targets]
        last = self._last_layer[targets]
        point = 2 * group + rate * dice.fork("layer").uniform()
        layer = np.minimum(np.searchsorted(self._rate_ends, point), last)
        # From the layer that forces a unit on, its rate grows as fast as the share, and both end
        # together. So a point in that stretch is looked up among the shares, from their end.
        later = np.minimum(np.searchsorted(self._share_ends, point + (1 - rate)), last)
        layer = np.where(rank < self._forced[layer], later, layer)

        # The others are drawn from a ranking without the target, and then step over it.
        forced = self._forced[layer] - (rank < self._forced[layer])
        others = subset(dice.fork("members"), self._size - 1, self._reach[layer] - 1, forced)
        others += others >= rank[:, None]
        places = self._group_start[group, None] + others
        companions: Ints = self._ranked.take(places, mode="clip")
        companions[places >= self._group_start[group + 1, None]] = UNSHOWN
        return companions


def for_each_group(work: Callable[[Floats], Result], weights: Floats, groups: Ints) -> list[Result]:
    """`groups` is sorted. Small groups often have equal weights, and those share one call."""
    once = cache(lambda data: work(np.frombuffer(data)))
    edges = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(groups)]
    return [once(weights[start:stop].tobytes()) for start, stop in pairwise(edges)]


def _plan(weights: Floats, size: int) -> tuple[Floats, Ints, Floats]:
    """For one group: each unit's rate, how many layers reach it, and a row for each layer."""
    if len(weights) < size:  # Every line-up has them all, and then places beyond the group's end.
        rates = np.ones(len(weights))
        layers = [_Layer(size, size, 1.5, 1.5)]
    else:
        rates = capped_rates(weights, size)
        layers = list(_layers(rates, size))
    # Reaches shrink from layer to layer, so a unit is in the first so many.
    in_reach = np.searchsorted([-layer.reach for layer in layers], -np.arange(len(weights)))
    return rates, in_reach, np.array(layers)


def capped_rates(weights: Floats, size: int) -> Floats:
    """Rates in proportion to the weights, which come heaviest first, but none above 1."""
    # Unlike `sum`, `cumsum` adds in one order on every machine.
    from_here_on = np.cumsum(weights[::-1])[::-1]
    capped = 0
    while capped < size - 1 and weights[capped] * (size - capped) >= from_here_on[capped]:
        capped += 1
    rates: Floats = np.minimum(weights * ((size - capped) / from_here_on[capped]), 1.0)
    return rates


def _layers(rates: Floats, size: int) -> Iterator[_Layer]:
    """Splits falling rates into layers.

    A layer raises the rates of all its unforced units at one pace. It ends when the lightest have
    their rate, and leave the reach, or when the heaviest need every line-up that is left, and
    become forced.
    """
    # Units of equal rate go together. `heavy` and `light` index the edges between such runs.
    edges = [0, *(np.flatnonzero(np.diff(rates)) + 1).tolist(), len(rates)]
    heavy = 0
    light = len(edges) - 1
    share = rate = 0.0
    while light - heavy > 1 and edges[light] > size:
        forced = edges[heavy]
        reach = edges[light]
        pace = (size - forced) / (reach - forced)
        until_done = until_forced = np.inf
        if edges[light - 1] >= size:
            until_done = (rates[reach - 1] - rate) / pace
        if edges[heavy + 1] < size:
            until_forced = (1 - share - (rates[forced] - rate)) / (1 - pace)
        span = max(0.0, min(until_done, until_forced))
        share += span
        rate += span * pace
        yield _Layer(forced, reach, share, rate)
        if until_done <= until_forced:
            light -= 1
        else:
            heavy += 1
    # The last layer ends beyond 1, so that it takes whatever rounding has left.
    yield _Layer(edges[heavy], edges[light], 1.5, 1.5)
