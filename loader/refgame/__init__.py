"""A data loader for image referential games.

A `Catalog` lists the images, a `Game` says which of them meet, and `Pixels` or `Features` what the
players see. A `GameLoader` joins the three, and yields each `Batch`. A `GameDataset` gives the same
games as records, with images as they are. More kinds of game are in `refgame.samplers`, helpers for
a training loop in `refgame.train`, and forms for other trainers in `refgame.adapters`.
"""

from ._audit.audit import audit
from ._augment import Augment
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
from ._games.dealer import Deal
from ._games.game import Game
from ._loader.batch import Batch, pairwise_cosine
from ._loader.catalog import Catalog
from ._loader.dataset import GameDataset
from ._loader.loader import GameLoader
from ._pixels import Pixels
from ._version import VERSION
from .samplers._fixed.games import FixedGames

__version__ = VERSION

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
    "GameDataset",
    "GameLoader",
    "ImageError",
    "OptionError",
    "Pixels",
    "RefgameError",
    "RefgameWarning",
    "ResourceError",
    "ServiceError",
    "StateError",
    "audit",
    "pairwise_cosine",
]
