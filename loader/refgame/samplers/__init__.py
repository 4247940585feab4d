"""Variants of `Game`, and the parts for writing your own. Pass one to a loader as its game."""

from .._games.dice import Dice
from .._loader.sampler import Sampler
from ._distractors import AcrossSplits, HardDistractors, MixedDistractors
from ._pools import Pools
from ._runs import Repeat, Rounds
from ._targets import AbsentTarget, SenderSeesAll, SeveralTargets
from ._variant import deal

__all__ = [
    "AbsentTarget",
    "AcrossSplits",
    "Dice",
    "HardDistractors",
    "MixedDistractors",
    "Pools",
    "Repeat",
    "Rounds",
    "Sampler",
    "SenderSeesAll",
    "SeveralTargets",
    "deal",
]
