"""Boxes on images, and the whole pixels that they cover."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Flags, Floats, Ints

# Annotators overshoot an image's edge a little. A box that loses more than this was read wrongly.
_SPARE_PIXELS = 2
_SPARE_SHARE = 0.1
_DECIMALS_OF_PIXELS = 2
_DECIMALS_OF_SHARES = 6
_BOXES_SPELLED_AT_ONCE = 65_536


class Cuts(NamedTuple):
    """Where some boxes lie in their images."""

    windows: Ints
    """`(top, left, height, width)`: inside the image, and of at least one pixel."""
    problems: dict[int, str]
    """By place, why a box cannot be of its image."""
    overshoots: Flags
    """The boxes that reach far beyond their image's edge."""


class Boxes(NamedTuple):
    """Each box's x, y, width and height, in its upright image."""

    values: Floats
    are_shares: bool = False
    """Whether they are in shares of the image's sides, and not in pixels."""
    drawn_on: Ints | None = None
    """The `(height, width)` of the image that each was drawn on, where the annotations say."""

    @classmethod
    def rounded(cls, values: Floats, *, are_shares: bool) -> "Boxes":
        """So that a box has the same key whether it came as float32, float64 or text."""
        decimals = _DECIMALS_OF_SHARES if are_shares else _DECIMALS_OF_PIXELS
        return cls(values.round(decimals) + 0.0, are_shares)  # Adding turns -0 into 0.

    def keys(self, names: Sequence[str], scenes: Ints) -> tuple[list[str], Ints]:
        """As in a URL: `a.jpg#xywh=10,20,30,40`, and with `&2` if that box comes again.

        Each box also gets the number of the first that is equal to it.
        """
        keys = []
        firsts = np.empty(len(scenes), np.int64)
        first_of: dict[str, int] = {}
        repeats = Counter[str]()
        for number, (scene, box) in enumerate(zip(scenes.tolist(), self._texts(), strict=True)):
            key = f"{names[scene]}#xywh={box}"
            first = first_of.setdefault(key, number)
            firsts[number] = first
            if first != number:
                repeats[key] += 1
                key += f"&{repeats[key] + 1}"
            keys.append(key)
        return keys, firsts

    def take(self, places: Ints) -> "Boxes":
        drawn_on = None if self.drawn_on is None else self.drawn_on[places]
        return Boxes(self.values[places], self.are_shares, drawn_on)

    def corners(self, sizes: Ints) -> Floats:
        """Left, top, right and bottom in pixels, given each image's `(height, width)`."""
        values = self.values * _sides(sizes) if self.are_shares else self.values
        return np.hstack([values[:, :2], values[:, :2] + values[:, 2:]])

    def shares(self, sizes: Ints) -> Floats:
        """x, y, width and height from 0 to 1, of what lies inside the image."""
        corners = (self.corners(sizes) / _sides(sizes)).clip(0, 1)
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])

    def cuts(self, sizes: Ints) -> Cuts:
        """Edges go to the nearest pixel, as in Pillow's `crop`."""
        corners = self.corners(sizes)
        limits = sizes[:, ::-1]
        starts = np.rint(corners[:, :2]).clip(0, limits - 1)
        ends = np.rint(corners[:, 2:]).clip(starts + 1, limits)
        windows = np.hstack([starts[:, ::-1], (ends - starts)[:, ::-1]]).astype(np.int64)

        inside = corners.clip(0, _sides(sizes))
        asked = corners[:, 2:] - corners[:, :2]
        kept = inside[:, 2:] - inside[:, :2]
        overshoots = (asked - kept > _SPARE_PIXELS + _SPARE_SHARE * asked).any(axis=1)

        problems = {}
        for place in np.flatnonzero((kept <= 0).any(axis=1)).tolist():
            problems[place] = f"the box lies outside its upright image of {_spelled(sizes[place])}"
        if self.drawn_on is not None:
            for place in np.flatnonzero((self.drawn_on != sizes).any(axis=1)).tolist():
                problems[place] = (
                    f"the box was drawn on an image of {_spelled(self.drawn_on[place])}, but the "
                    f"upright image has {_spelled(sizes[place])}: it was resized or turned since"
                )
        return Cuts(windows, problems, overshoots)

    def _texts(self) -> Iterator[str]:
        unit = "percent:" if self.are_shares else ""
        scale = 100 if self.are_shares else 1
        for start in range(0, len(self.values), _BOXES_SPELLED_AT_ONCE):
            values = self.values[start : start + _BOXES_SPELLED_AT_ONCE] * scale
            for x, y, width, height in values.tolist():
                yield f"{unit}{x:.10g},{y:.10g},{width:.10g},{height:.10g}"


def _sides(sizes: Ints) -> Ints:
    return sizes[:, [1, 0, 1, 0]]


def _spelled(size: Ints) -> str:
    return f"{size[1]} x {size[0]} pixels"
