"""Checks the arrays that a list of games is built from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._errors import OptionError
from ..._options import as_array, item_numbers
from ..._table.column_values import as_column
from ..._table.columns import Column, holds_several_texts
from .cells import TAKEN
from .files import POOL_COLUMNS, Written
from .pools import seated


def games_of(
    keys: Sequence[str], sender: Any, candidates: Any, target: Any, correct: Any
) -> list[Written]:
    sender, candidates = _names("sender", sender, keys), _names("candidates", candidates, keys)
    target = as_array("target", target)
    if not (
        candidates.ndim == 2
        and candidates.shape[1] > 1
        and len(candidates)
        and sender.shape == target.shape in (candidates.shape[:1], candidates.shape)
    ):
        raise OptionError(
            "sender, candidates and target need the shapes [n], [n, K] and [n], with K at least 2, "
            "or all [pools, B] for shared pools; "
            f"got {list(sender.shape)}, {list(candidates.shape)} and {list(target.shape)}"
        )
    size = candidates.shape[1]
    if target.dtype.kind not in "iu" or target.min() < 0 or target.max() > size:
        given = target.ravel().tolist()
        raise OptionError(
            f"target must be positions from 0 to {size - 1}, or {size} for none; "
            f"got {target.dtype} from {min(given)} to {max(given)}"
        )
    shape = (*target.shape, size)
    right = np.zeros(shape, bool) if correct is None else as_array("correct", correct)
    if right.shape != shape or right.dtype != bool:
        raise OptionError(
            f"correct must be a mask of shape {list(shape)}; "
            f"got {right.dtype} of shape {list(right.shape)}"
        )
    right = (right & (np.arange(size) != target[..., None])).reshape(-1, size)
    others = [np.flatnonzero(row).tolist() for row in right]
    own = candidates.reshape(target.size, -1).tolist()
    games = list(map(Written, sender.ravel().tolist(), own, target.ravel().tolist(), others))
    return seated(games, size) if target.ndim == 2 else games


def _names(name: str, given: Any, keys: Sequence[str]) -> Column:
    array = as_array(name, given)
    if array.dtype.kind in "OUT":
        names = np.array(given, object)
        if all(isinstance(key, str) for key in names.flat):
            return names
    elif array.dtype != bool:
        return np.array(keys, object)[item_numbers(name, array, len(keys))[None]][0, ...]
    raise OptionError(f"{name} must be item numbers or keys; got {array.dtype}")


def game_columns(given: Mapping[str, Any], games: int, in_pools: bool) -> dict[str, Column]:
    columns = {
        name: as_column(name, values, range(games), "game") for name, values in given.items()
    }
    for name, column in columns.items():
        is_taken = TAKEN.fullmatch(name) or (in_pools and name.lower() in POOL_COLUMNS)
        if is_taken or name != name.strip() or not name:
            raise OptionError(f"a column of games cannot be called {name!r}")
        if holds_several_texts(column) or column.dtype.kind == "c":
            raise OptionError(f"column {name!r} needs one text, or real numbers, for each game")
    return columns
