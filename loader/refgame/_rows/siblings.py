"""Siblings are records of one scene. Their rows are made together, from one decoding."""

from collections.abc import Iterator

import numpy as np

from .._arrays import Ints


class Siblings:
    """Knows which other records of a scene will be asked for, sooner or later."""

    def __init__(self, scenes: Ints) -> None:
        self._scenes = scenes
        self._by_scene = np.argsort(scenes, kind="stable")
        self._starts = np.concatenate([[0], np.cumsum(np.bincount(scenes))])
        self._is_expected = np.zeros(len(scenes), bool)

    def expect(self, records: Ints) -> None:
        self._is_expected[records] = True

    def of(self, records: Ints) -> Ints:
        """The other expected records of these records' scenes."""
        starts = self._starts
        scenes = np.unique(self._scenes[records]).tolist()
        found = np.concatenate([self._by_scene[starts[one] : starts[one + 1]] for one in scenes])
        return np.setdiff1d(found[self._is_expected[found]], records)


def in_whole_scenes(records: Ints, scenes: Ints, size: int) -> Iterator[Ints]:
    """Sorted chunks of up to `size` records, or of one scene that has more."""
    records = records[np.argsort(scenes[records], kind="stable")]
    own = scenes[records]
    start = 0
    while start < len(records):
        end = start + size
        if end < len(records):
            end = int(own.searchsorted(own[end]))
        if end == start:
            end = int(own.searchsorted(own[start], side="right"))
        yield np.sort(records[start:end])
        start = end
