"""Helpers for training loops. The loader needs none of them."""

from ._accuracy import Accuracy
from ._averages import Averages, ProgressLine
from ._checkpoint import CheckpointError, load_checkpoint, save_checkpoint
from ._game_log import GameLog
from ._modes import evaluating, freeze, frozen
from ._optimizer import Schedule, inner_step, make_optimizer
from ._random import seed_everything
from ._recall import recall
from ._run_folder import RunFolder
from ._weights import Matched, count_parameters, load_matching

__all__ = [
    "Accuracy",
    "Averages",
    "CheckpointError",
    "GameLog",
    "Matched",
    "ProgressLine",
    "RunFolder",
    "Schedule",
    "count_parameters",
    "evaluating",
    "freeze",
    "frozen",
    "inner_step",
    "load_checkpoint",
    "load_matching",
    "make_optimizer",
    "recall",
    "save_checkpoint",
    "seed_everything",
]
