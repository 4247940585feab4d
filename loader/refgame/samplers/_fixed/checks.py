"""Ties games to their images, where a key is only a position and so could name any image.

Each game has its own check, so the lines of a file can still be sorted, dropped and joined.
"""

from collections.abc import Sequence

import numpy as np

from ..._arrays import Ints
from ..._errors import DataError
from ..._games.dice import Dice
from ..._loader.catalog import Catalog, opened_of, table_of
from ..._runtime.threads import in_parallel
from .written import CHECK_COLUMN, Written


def checked(games: Sequence[Written], items: Ints, catalog: Catalog, source: str) -> list[Written]:
    """The games, each with its check if it needs one. Those that are of other data are refused.

    `items` has a row for each game: its senders, and then its candidates, with -1 for the unshown.
    """
    needs_checks = opened_of(catalog).source.keys_are_positions
    if not needs_checks and not any(game.check for game in games):
        return list(games)
    checks = _checks(items, catalog)
    for game, check in zip(games, checks, strict=True):
        if game.check and game.check != check:
            raise DataError(
                f"{game.place_in(source)}: this game was made on other data, as its keys now name "
                "other images. Use the same data in the same order: seed any random_split or "
                f"shuffle. If you changed the game or its images on purpose, empty its "
                f"{CHECK_COLUMN} in the file. With from_arrays, `keys` gives items lasting names"
            )
    return [game._replace(check=check) for game, check in zip(games, checks, strict=True)]


def _checks(items: Ints, catalog: Catalog) -> list[str]:
    """Files rely on this formula."""
    opened = opened_of(catalog)
    is_shown = items >= 0
    records, places = np.unique(table_of(catalog).records[items[is_shown]], return_inverse=True)
    chunks = in_parallel(opened.source.digests_of, records, opened.stores.threads)
    distinct = np.array([digest for _, chunk in chunks for digest in chunk], np.uint64)
    digests = np.zeros(items.shape, np.uint64)
    digests[is_shown] = distinct[places]
    dice = Dice.seeded(0)
    for column in digests.T:
        dice = dice.fork(column)
    # The letter keeps a spreadsheet from taking it for a number.
    return [f"x{bits:016x}" for bits in dice.bits.tolist()]
