"""Helpers for training loops. The loader needs none of them."""

from ._averages import Averages, ProgressLine
from ._checkpoint import CheckpointError, load_checkpoint, save_checkpoint
from ._modes import evaluating, freeze, frozen
from ._optimizer import Schedule, inner_step, make_optimizer
from ._random import seed_everything
from ._run_folder import RunFolder
from ._weights import Matched, count_parameters, load_matching

__all__ = [
    "Averages",
    "CheckpointError",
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
    "save_checkpoint",
    "seed_everything",
]
