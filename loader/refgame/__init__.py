"""A data loader for image referential games."""

from ._errors import BackendError, DataError, ImageError, OptionError, RefgameError, RefgameWarning
from ._games.game import Game
from ._loader.batch import Batch
from ._loader.catalog import Catalog
from ._loader.loader import GameLoader
from ._pixels import Pixels

__all__ = [
    "BackendError",
    "Batch",
    "Catalog",
    "DataError",
    "Game",
    "GameLoader",
    "ImageError",
    "OptionError",
    "Pixels",
    "RefgameError",
    "RefgameWarning",
]
