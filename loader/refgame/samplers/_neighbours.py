"""Finds nearest neighbours when they are first needed, with the same result on every machine."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Floats, Ints
from .._errors import OptionError
from .._games.cast import Cast
from .._runtime.limits import require_memory

# Whole numbers of this size multiply and add exactly in float64, in whatever order.
_SCALE = 2**15
_SCORES_AT_ONCE = 2**22


class Neighbours:
    def __init__(
        self, cast: Cast, embeddings: NDArray[Any], count: int, one_per_class: bool = False
    ) -> None:
        table, receivers = cast.table, cast.receivers
        if (
            embeddings.ndim != 2
            or len(embeddings) != len(table)
            or embeddings.dtype.kind not in "iuf"
        ):
            raise OptionError(
                f"embeddings must be numbers of shape [{len(table)}, D], a row for each item; "
                f"got {embeddings.dtype} of shape {list(embeddings.shape)}"
            )
        self._cast, self._embeddings = cast, embeddings
        # One item of each instance that can be a target.
        self._pool = receivers.items[receivers.by_instance.start[cast.instance_weights > 0]]
        if one_per_class:
            self._pool = self._pool[np.argsort(table.labels[self._pool], kind="stable")]
        self._vectors = self._units(self._pool)

        sizes = np.bincount(table.labels[self._pool])
        sizes = sizes[sizes > 0]
        available = {"any": sizes.sum() - 1, "same_class": sizes.min() - 1}
        available["other_class"] = len(sizes) - 1 if one_per_class else sizes.sum() - sizes.max()
        self._class_starts = np.cumsum(sizes) - sizes if one_per_class else None
        if (fewest := available[cast.game.distractors]) < count:
            raise OptionError(
                f"nearest={count}, but some targets have only {fewest} neighbours"
                + ", one from each other class" * one_per_class
            )
        require_memory(len(table) * count * 8, f"nearest={count} for {len(table):,} items")
        self._found = np.full((len(table), count), -1, np.int64)

    def of(self, items: Ints) -> Ints:
        """`[items, count]`, the nearest first."""
        new = np.unique(items[self._found[items, 0] < 0])
        step = max(1, _SCORES_AT_ONCE // len(self._pool))
        for start in range(0, len(new), step):
            self._found[new[start : start + step]] = self._search(new[start : start + step])
        return self._found[items]

    def _search(self, items: Ints) -> Ints:
        table, pool, count = self._cast.table, self._pool, self._found.shape[1]
        barred = table.instances[items, None] == table.instances[pool]
        if (rule := self._cast.game.distractors) != "any":
            barred |= (table.labels[items, None] == table.labels[pool]) == (rule == "other_class")
        distances = -(self._units(items) @ self._vectors.T).astype(np.int64)
        distances[barred] = 2 * _SCALE**2
        # The position breaks ties, and is read back from the lowest digits.
        ranked = distances * len(pool) + np.arange(len(pool))
        if self._class_starts is not None:
            ranked = np.minimum.reduceat(ranked, self._class_starts, axis=1)
        nearest: Ints = np.sort(np.partition(ranked, count - 1, axis=1)[:, :count], axis=1)
        return pool[nearest % len(pool)]

    def _units(self, items: Ints) -> Floats:
        vectors = self._embeddings[items].astype(np.float64)
        largest = np.abs(vectors).max(axis=1, keepdims=True)
        if (bad := items[~(np.isfinite(largest) & (largest > 0))[:, 0]]).size:
            raise OptionError(f"the embedding of item {bad[0]} is all zeros or not finite")
        vectors = np.rint(vectors / largest * _SCALE)
        units: Floats = np.rint(vectors / np.sqrt((vectors**2).sum(axis=1, keepdims=True)) * _SCALE)
        return units
