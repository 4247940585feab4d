"""Reads the weights of a `Game`. Its pickles name this module, so `Weights` stays here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Floats, Ints
from .._errors import OptionError, some
from .._table.columns import Column
from .._table.table import Table


@dataclass(frozen=True)
class Weights:
    """A copy of the user's array that can be hashed and compared, as a `Game` can."""

    data: bytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.frombuffer(self.data, "<f8").astype(dtype or np.float64)

    def __repr__(self) -> str:
        return f"<{len(self.data) // 8:,} weights>"


def checked_weights(given: Any) -> str | Weights | None:
    """The option as a `Game` keeps it: a column's name, a copy of the numbers, or `None`."""
    if given is None or isinstance(given, str | Weights):
        return given
    if isinstance(given, Mapping):
        raise OptionError(
            "weights cannot be a mapping. To give them by key, "
            "put it in a column with catalog.with_columns, and give the column's name"
        )
    # A tensor may be on a GPU, or need a gradient.
    is_tensor = hasattr(given, "tolist") and not isinstance(given, np.ndarray)
    values = _numbers("weights", given.tolist() if is_tensor else given)
    return Weights(values.astype("<f8").tobytes())


def weights_of(
    given: str | Weights, table: Table, columns: Mapping[str, Column], items: Ints
) -> Floats:
    """The weights of these items. Those of other items may be anything, such as NaN."""
    if isinstance(given, str):
        name = f"the weights in column {given!r}"
        values = _numbers(name, columns[given])
    else:
        name = "weights"
        values = np.asarray(given)
    if len(values) != len(table):
        raise OptionError(
            f"there are {len(values):,} weights, but the catalog has {len(table):,} items. "
            "To follow a split, put them in a column with catalog.with_columns, and give its name"
        )
    own: Floats = values[items]
    bad = items[~(np.isfinite(own) & (own >= 0))]
    if bad.size:
        raise OptionError(
            f"{name} must be finite and not negative, but are not for "
            f"{some([table.keys[item] for item in bad])}: the first is {values[bad[0]]}"
        )
    return own


def _numbers(name: str, given: Any) -> Floats:
    try:
        values = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise OptionError(f"{name} must be one number for each item: {error}") from error
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise OptionError(
            f"{name} must be one number for each item; "
            f"got {values.dtype} of shape {list(values.shape)}"
        )
    return values.astype(np.float64)
