"""Keeps a scene on one side of a split, as its regions overlap and share their background."""

from numbers import Integral

import numpy as np

from .._arrays import Flags
from .._errors import OptionError, warn
from .._options import finite
from .._table.columns import Column
from .._table.table import Table
from .holdout import held_out_groups


def held_out_scenes(table: Table, scenes: Column, share: float, seed: int) -> Flags:
    """What `instances=` holds out of regions. `scenes` has an entry for each record."""
    if isinstance(share, Integral) or not 0 < finite("instances", share) < 1:
        raise OptionError(
            f"regions are held out in whole scenes, so instances must be a share; got {share!r}. "
            "For a count of scenes, pass groups and by='scene'"
        )
    return held_out_groups(table, {"scene": scenes[table.records]}, ["scene"], share, seed)


def outside_scenes_of(held: Table, rest: Table, scenes: Column, asked: str) -> Table:
    """The rest, without the regions whose scenes also have held-out ones."""
    held_scenes = set(scenes[held.records])
    is_shared = np.array([scene in held_scenes for scene in scenes[rest.records]])
    if is_shared.all():
        raise OptionError(f"{asked} holds out a region of every scene, which leaves none whole")
    if is_shared.any():
        warn(
            f"{asked} leaves {is_shared.sum():,} of the other {len(rest):,} regions out of both "
            "parts, as their scenes show what is held out. To keep them, use catalog.select"
        )
    return rest.select(~is_shared)
