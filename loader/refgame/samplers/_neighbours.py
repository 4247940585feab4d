"""Finds nearest neighbours when they are first needed, with the same result on every machine."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Floats, Ints
from .._errors import OptionError
from .._games.cast import Cast
from .._runtime.limits import require_memory

# Vectors are scaled to this length and rounded. Whole numbers so small multiply and add exactly in
# float64, in whatever order a machine does it.
_SCALE = 2**15
_SCORES_AT_ONCE = 2**22


class Neighbours:
    """Each item's `count` nearest possible targets by cosine, of those that the game's rule allows.

    With `one_per_class`, only the nearest of each class counts.
    """

    def __init__(
        self, cast: Cast, embeddings: NDArray[Any], count: int, one_per_class: bool
    ) -> None:
        table = cast.table
        has_rows = embeddings.ndim == 2 and len(embeddings) == len(table)
        if not has_rows or embeddings.dtype.kind not in "iuf":
            raise OptionError(
                f"embeddings must be numbers of shape [{len(table)}, D], a row for each item; "
                f"got {embeddings.dtype} of shape {list(embeddings.shape)}"
            )
        self._table = table
        self._rule = cast.game.distractors
        self._embeddings = embeddings
        # The items to search: one of each instance that can be a target.
        receivers = cast.receivers
        self._gallery = receivers.items[receivers.by_instance.start[cast.instance_weights > 0]]
        if one_per_class:
            self._gallery = self._gallery[np.argsort(table.labels[self._gallery], kind="stable")]
        self._vectors = self._scaled(self._gallery)

        sizes = np.bincount(table.labels[self._gallery])
        sizes = sizes[sizes > 0]
        self._class_starts = np.cumsum(sizes) - sizes if one_per_class else None
        _require_enough(count, self._rule, sizes, one_per_class)
        require_memory(len(table) * count * 8, f"nearest={count} for {len(table):,} items")
        self._found = np.full((len(table), count), -1, np.int64)  # -1 until it is searched for.

    def of(self, items: Ints) -> Ints:
        """`[items, count]`, the nearest first."""
        new = np.unique(items[self._found[items, 0] < 0])
        step = max(1, _SCORES_AT_ONCE // len(self._gallery))
        for start in range(0, len(new), step):
            chunk = new[start : start + step]
            self._found[chunk] = self._search(chunk)
        return self._found[items]

    def _search(self, items: Ints) -> Ints:
        table = self._table
        gallery = self._gallery
        barred = table.instances[items, None] == table.instances[gallery]
        if self._rule == "other_class":
            barred |= table.labels[items, None] == table.labels[gallery]
        elif self._rule == "same_class":
            barred |= table.labels[items, None] != table.labels[gallery]
        distances = -(self._scaled(items) @ self._vectors.T).astype(np.int64)
        distances[barred] = 2 * _SCALE**2  # Farther than any two vectors can be.

        # The place in the gallery goes into the lowest digits. It breaks ties, and is read back.
        ranked = distances * len(gallery) + np.arange(len(gallery))
        if self._class_starts is not None:
            ranked = np.minimum.reduceat(ranked, self._class_starts, axis=1)
        count = self._found.shape[1]
        nearest: Ints = np.sort(np.partition(ranked, count - 1, axis=1)[:, :count], axis=1)
        return gallery[nearest % len(gallery)]

    def _scaled(self, items: Ints) -> Floats:
        vectors = self._embeddings[items].astype(np.float64)
        largest = np.abs(vectors).max(axis=1, keepdims=True)
        bad = items[~(np.isfinite(largest) & (largest > 0))[:, 0]]
        if bad.size:
            raise OptionError(f"the embedding of item {bad[0]} is all zeros or not finite")
        # Rounding first makes the sum of squares exact too.
        vectors = np.rint(vectors / largest * _SCALE)
        lengths = np.sqrt((vectors**2).sum(axis=1, keepdims=True))
        scaled: Floats = np.rint(vectors / lengths * _SCALE)
        return scaled


def _require_enough(count: int, rule: str, class_sizes: Ints, one_per_class: bool) -> None:
    if one_per_class:
        fewest = len(class_sizes) - 1
    elif rule == "other_class":
        fewest = class_sizes.sum() - class_sizes.max()
    elif rule == "same_class":
        fewest = class_sizes.min() - 1
    else:
        fewest = class_sizes.sum() - 1
    if fewest < count:
        detail = ", one from each other class" if one_per_class else ""
        raise OptionError(
            f"nearest={count}, but some targets have only {fewest} neighbours{detail}"
        )
