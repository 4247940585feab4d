"""A `GameLoader` in the forms that other trainers take. No trainer is imported until it is used."""

from ._dataloader import as_dataloader
from ._egg import EggLoader

__all__ = ["EggLoader", "as_dataloader"]
