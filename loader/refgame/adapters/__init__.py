"""A `GameLoader` in the forms that other trainers take. No trainer is imported until it is used."""

from ._egg import EggLoader

__all__ = ["EggLoader"]
