"""A data loader for image referential games."""

from ._augment import Augment
from ._catalog.catalog import Catalog
from ._errors import (
    BackendError,
    DataError,
    ImageError,
    OptionError,
    RefgameError,
    RefgameWarning,
    ResourceError,
    ServiceError,
    StateError,
)
from ._features import Features
from ._fixed.games import FixedGames
from ._games.dealer import Deal
from ._games.game import Game
from ._loader.batch import Batch
from ._loader.loader import GameLoader
from ._pixels import Pixels
from ._similarity import pairwise_cosine

__all__ = [
    "Augment",
    "BackendError",
    "Batch",
    "Catalog",
    "DataError",
    "Deal",
    "Features",
    "FixedGames",
    "Game",
    "GameLoader",
    "ImageError",
    "OptionError",
    "Pixels",
    "RefgameError",
    "RefgameWarning",
    "ResourceError",
    "ServiceError",
    "StateError",
    "pairwise_cosine",
]
