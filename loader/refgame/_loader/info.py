"""Looks up the columns of a batch's items."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from .._arrays import Ints
from .._errors import OptionError, some
from .._games.dice import Dice
from .._games.lineups import UNSHOWN
from .._table.columns import Column, Columns, ItemColumn, holds_several_texts, holds_texts

PLAYERS = ("sender", "candidate")
_TAKEN = ("index", "class")


def chosen_columns(columns: Columns, names: Iterable[str]) -> dict[str, ItemColumn]:
    """Reads the `columns` option."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else None
    if listed is None or not all(isinstance(name, str) for name in listed):
        raise OptionError(f"columns must be a list of names; got {names!r}")
    for name in listed:
        if name in _TAKEN:
            raise OptionError(
                f"info has its own sender_{name}, so give column {name!r} another name: "
                f"catalog.with_columns(own_{name}=catalog.columns[{name!r}])"
            )
    return {name: columns.locate(name) for name in listed}


def require_free_names(columns: Iterable[str], fields: Collection[str]) -> None:
    names = (f"{player}_{name}" for name in columns for player in PLAYERS)
    taken = [name for name in names if name in fields]
    if taken:
        raise OptionError(f"both the games and columns would set {some(taken)} in info")


def values_of(
    columns: Mapping[str, ItemColumn], player: str, items: Ints, dice: Dice | None
) -> dict[str, Column]:
    """The entries of `info` for these items. `dice` has a die for each, to choose among texts."""
    found = {}
    for name, (values, rows) in columns.items():
        picked: Any = values[rows[items]]
        if dice and holds_several_texts(values):
            choices = picked.ravel().tolist()
            counts = np.maximum(np.fromiter(map(len, choices), np.int64), 1)
            drawn = zip(choices, Dice(dice.bits.ravel()).below(counts).tolist(), strict=True)
            texts = [own[n] if own else "" for own, n in drawn]
            picked = np.array(texts, object).reshape(items.shape)
        picked[items == UNSHOWN] = "" if holds_texts(values) else 0
        found[f"{player}_{name}"] = picked
    return found
