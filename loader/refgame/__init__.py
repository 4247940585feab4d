"""A data loader for image referential games."""

from ._errors import BackendError, DataError, ImageError, OptionError, RefgameError, RefgameWarning
from ._fixed.games import FixedGames
from ._games.game import Game
from ._loader.batch import Batch
from ._loader.catalog import Catalog
from ._loader.loader import GameLoader
from ._pixels import Pixels
from ._similarity import pairwise_cosine

__all__ = [
    "BackendError",
    "Batch",
    "Catalog",
    "DataError",
    "FixedGames",
    "Game",
    "GameLoader",
    "ImageError",
    "OptionError",
    "Pixels",
    "RefgameError",
    "RefgameWarning",
    "pairwise_cosine",
]
