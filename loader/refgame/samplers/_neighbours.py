"""Finds nearest neighbours when they are first needed, with the same result on every machine."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import Flags, Floats, Ints
from .._errors import OptionError
from .._games.cast import Cast
from .._runtime.limits import require_memory

# Vectors are scaled to this length and rounded. Whole numbers so small multiply and add exactly in
# float64, in whatever order a machine does it.
_SCALE = 2**15
_SCORES_AT_ONCE = 2**22
# Vectors are kept as float32, which holds them exactly, and widened a cache's worth at a time.
_VALUES_WIDENED_AT_ONCE = 2**16


class Neighbours:
    """Each possible target's `count` nearest others by cosine. It keeps a copy of the embeddings.

    `among` limits them as a game's `distractors` does. With `"classes"`, only the nearest of each
    other class counts, and there are fewer than `count` if the classes are too few.
    """

    def __init__(
        self, cast: Cast, embeddings: NDArray[Any], count: int, among: str, rules: str
    ) -> None:
        table = cast.table
        has_rows = embeddings.ndim == 2 and len(embeddings) == len(table) and embeddings.size > 0
        if not has_rows or embeddings.dtype.kind not in "iuf":
            raise OptionError(
                f"embeddings must be numbers of shape [{len(table)}, D], a row for each item; "
                f"got {embeddings.dtype} of shape {list(embeddings.shape)}"
            )
        self.rules = rules
        self._labels = table.labels
        self._instances = table.instances
        self._among = among
        # The items to search: one of each instance that can be a target.
        receivers = cast.receivers
        can_be_target = cast.instance_weights > 0
        self._gallery = receivers.items[receivers.by_instance.start[can_be_target]]
        if among == "classes":
            self._gallery = self._gallery[np.argsort(table.labels[self._gallery], kind="stable")]

        sizes = np.bincount(table.labels[self._gallery])
        sizes = sizes[sizes > 0]
        self._class_starts = np.cumsum(sizes) - sizes
        count = _checked_count(count, cast.game.candidates, among, sizes)
        require_memory(len(table) * count * 8, f"nearest={count} for {len(table):,} items")
        self._found = np.full((len(table), count), -1, np.int64)  # -1 until it is searched for.

        # The gallery's vectors come first, and then those of its instances' other items.
        targets = receivers.items[can_be_target[table.instances[receivers.items]]]
        kept = np.concatenate([self._gallery, np.setdiff1d(targets, self._gallery)])
        self._vectors = _scaled(embeddings, kept)
        self._row_of = np.zeros(len(table), np.int64)
        self._row_of[kept] = np.arange(len(kept))

    def of(self, items: Ints) -> Ints:
        """`[items, count]`, the nearest first."""
        new = np.unique(items[self._found[items, 0] < 0])
        step = max(1, _SCORES_AT_ONCE // len(self._gallery))
        for start in range(0, len(new), step):
            chunk = new[start : start + step]
            self._found[chunk] = self._search(chunk)
        return self._found[items]

    def vectors_of(self, items: Ints) -> NDArray[np.float32]:
        return self._vectors[self._row_of[items]]

    def _search(self, items: Ints) -> Ints:
        gallery = self._gallery
        queries = self.vectors_of(items).astype(np.float64)
        ranked = np.empty((len(items), len(gallery)), np.int64)
        for block in _blocks(len(gallery), queries.shape[1]):
            ranked[:, block] = queries @ self._vectors[block].astype(np.float64).T
        ranked[self._barred(items)] = -2 * _SCALE**2  # Less than any two vectors give.
        # The place in the gallery goes into the lowest digits. It breaks ties, and is read back.
        ranked *= -len(gallery)
        ranked += np.arange(len(gallery))
        if self._among == "classes":
            ranked = np.minimum.reduceat(ranked, self._class_starts, axis=1)
        count = self._found.shape[1]
        ranked.partition(count - 1, axis=1)
        nearest: Ints = np.sort(ranked[:, :count], axis=1)
        return gallery[nearest % len(gallery)]

    def _barred(self, items: Ints) -> Flags:
        """`[items, gallery]`: which may not be neighbours."""
        barred: Flags = self._instances[items, None] == self._instances[self._gallery]
        if self._among == "same_class":
            barred |= self._labels[items, None] != self._labels[self._gallery]
        elif self._among != "any":
            barred |= self._labels[items, None] == self._labels[self._gallery]
        return barred


def _blocks(rows: int, width: int) -> Iterator[slice]:
    step = max(1, _VALUES_WIDENED_AT_ONCE // width)
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))


def _scaled(embeddings: NDArray[Any], items: Ints) -> NDArray[np.float32]:
    """These items' vectors, as whole numbers of about the length `_SCALE`."""
    scaled = np.empty((len(items), embeddings.shape[1]), np.float32)
    for block in _blocks(*scaled.shape):
        vectors = embeddings[items[block]].astype(np.float64)
        largest = np.abs(vectors).max(axis=1)
        bad = items[block][~(np.isfinite(largest) & (largest > 0))]
        if bad.size:
            raise OptionError(f"the embedding of item {bad[0]} is all zeros or not finite")
        # Rounding first makes the sum of squares exact too.
        _round_to_scale(vectors, largest)
        _round_to_scale(vectors, np.sqrt(np.vecdot(vectors, vectors)))
        scaled[block] = vectors
    return scaled


def _round_to_scale(vectors: Floats, sizes: Floats) -> None:
    """In place, so that each row's size becomes `_SCALE`."""
    vectors /= sizes[:, None]
    vectors *= _SCALE
    np.rint(vectors, out=vectors)


def _checked_count(count: int, candidates: int, among: str, class_sizes: Ints) -> int:
    if among == "classes":
        if len(class_sizes) < candidates:
            raise OptionError(
                f"these hard distractors each need a class of their own, so {candidates} "
                f"candidates need as many classes, but there are {len(class_sizes)}: use fewer "
                "candidates, or match='instance' with distractors='any'"
            )
        return min(count, len(class_sizes) - 1)
    if among == "other_class":
        fewest = class_sizes.sum() - class_sizes.max()
    elif among == "same_class":
        fewest = class_sizes.min() - 1
    else:
        fewest = class_sizes.sum() - 1
    if fewest < count:
        raise OptionError(f"nearest={count}, but some targets have only {fewest} neighbours")
    return count
