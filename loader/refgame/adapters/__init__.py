"""A `GameLoader` in the forms that other trainers take. No trainer is imported until it is used."""

from ._accelerate import GameTrainerMixin, prepare_loader
from ._dataloader import as_dataloader
from ._egg import EggLoader

__all__ = ["EggLoader", "GameTrainerMixin", "as_dataloader", "prepare_loader"]
