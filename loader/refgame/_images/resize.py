"""Fits a picture on the host into a row."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
from PIL import Image

from .._arrays import Bytes
from .._errors import warn
from .._runtime.locks import Lock
from .antialias import Axis, Resize, compile_resize
from .row_format import Placement, RowFormat

FILTERS = {
    "antialias": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}
# How far Lanczos, the widest filter, reads to each side, in pixels of the smaller image.
_SUPPORT = 3
_SHAPES_KEPT = 1024
_COMPILING = Lock()


class _Plan(NamedTuple):
    """What is the same for all pictures of one shape."""

    placement: Placement
    is_sliver: bool
    kernel: Resize | None
    """`None` where a library does the work."""


class Resizer:
    """Writes pictures into rows of one format. Several threads may call it at once.

    A picture is `[height, width, 3]`, or `[height, width, 1]` if it is grey.
    """

    def __init__(self, row_format: RowFormat, *, from_bgr: bool = False) -> None:
        self._row_format = row_format
        self._order = slice(None, None, -1 if from_bgr else 1)
        self._plan_for = lru_cache(_SHAPES_KEPT)(partial(_plan, row_format))

    def write_crops(self, rows: Bytes, picture: Bytes, boxes: Sequence[Sequence[int]]) -> None:
        """As torchvision's `resized_crop`: no pixel outside a box affects its row."""
        for row, (top, left, height, width) in zip(rows, boxes, strict=False):
            self.write(row, picture[top : top + height, left : left + width])

    def write(self, row: Bytes, picture: Bytes) -> None:
        """Resizes a picture, or a view of a part of one, and crops or pads it."""
        plan = self._plan_for(*picture.shape)
        if plan.kernel:
            plan.kernel(picture, self._inside_padding(row, plan.placement))
            return
        if picture.shape[2] == 1:
            picture = picture.repeat(3, axis=2)
        placement = plan.placement
        if plan.is_sliver:
            picture, placement = _resize_sliver(picture, self._row_format, placement)
        elif picture.shape[:2] != placement[:2]:
            picture = _resize(picture, self._row_format.resample, placement)
        self.write_resized(row, picture, placement)

    def write_resized(self, row: Bytes, picture: Bytes, placement: Placement) -> None:
        """Crops or pads a picture of three channels that has the placement's size."""
        planes = self._inside_padding(row, placement)
        _, height, width = planes.shape
        top, left = max(placement.top, 0), max(placement.left, 0)
        cv2.split(
            picture[top : top + height, left : left + width], [planes[0], planes[1], planes[2]]
        )

    def _inside_padding(self, row: Bytes, placement: Placement) -> Bytes:
        """Writes any padding, and gives the rest of the row, in the order of the channels."""
        height, width, top, left = placement
        if height < self._row_format.height or width < self._row_format.width:
            row[0], row[1], row[2] = self._row_format.padding
            row = row[:, -top : height - top, -left : width - left]
        return row[self._order]


def _plan(row_format: RowFormat, height: int, width: int, channels: int) -> _Plan:
    resample = row_format.resample
    placement = row_format.place(height, width)
    is_sliver = row_format.is_sliver(height, width)
    changes = (height, width) != placement[:2]
    if is_sliver or not changes or not _goes_across_first(resample, height, width, placement):
        return _Plan(placement, is_sliver, None)
    with _COMPILING:
        code = _kernel(resample)
    if code is None:
        return _Plan(placement, is_sliver, None)
    down = _axis(height, placement.height, placement.top, row_format.height)
    across = _axis(width, placement.width, placement.left, row_format.width)
    return _Plan(placement, is_sliver, Resize(code, resample, down, across, channels))


def _axis(length: int, resized: int, start: int, side: int) -> Axis[int]:
    return Axis(length, resized, max(start, 0), min(resized, side))


def _goes_across_first(resample: str, height: int, width: int, placement: Placement) -> bool:
    """Whether the kernel, which always changes the width first, stands in for Pillow.

    Bicubic overshoots, and is clipped between its two passes, so their order matters. Pillow 13
    changes the height first where that shrinks far more.
    """
    shorter = height - placement.height
    narrower = width - placement.width
    return resample == "antialias" or (resample == "bicubic" and shorter <= max(0, 2 * narrower))


@cache
def _kernel(resample: str) -> Callable[..., int] | None:
    try:
        return compile_resize(resample)
    except Exception as error:  # Compilers raise many kinds.
        warn(f"resizing with plain torch, as the cpu kernel fails: {error}")
        return None


def _resize(picture: Bytes, resample: str, placement: Placement) -> Bytes:
    size = (placement.width, placement.height)
    if resample == "linear":
        return cast(Bytes, cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR))
    if not _goes_across_first(resample, picture.shape[0], picture.shape[1], placement):
        return np.asarray(Image.fromarray(picture).resize(size, FILTERS[resample]))
    # The kernel's bytes, for a system that runs no compiled code.
    mode = "bicubic" if resample == "bicubic" else "bilinear"
    batch = torch.from_numpy(picture.copy()[None]).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(batch, placement[:2], mode=mode, antialias=True)
    return cast(Bytes, resized.numpy()[0].transpose(1, 2, 0))


def _resize_sliver(
    picture: Bytes, row_format: RowFormat, placement: Placement
) -> tuple[Bytes, Placement]:
    """Resizes only the part of a very thin image that the row shows, the height first.

    Pillow's bilinear filter serves for OpenCV's here, as the two are the same when enlarging.
    """
    height, width, top, left = placement
    rows, y0, y1 = _span(picture.shape[0], height, top, row_format.height)
    columns, x0, x1 = _span(picture.shape[1], width, left, row_format.width)
    height, width = min(height, row_format.height), min(width, row_format.width)
    part = Image.fromarray(picture[rows, columns])
    kind = FILTERS.get(row_format.resample, Image.Resampling.BILINEAR)
    part = part.resize((part.width, height), kind, (0, y0, part.width, y1))
    part = part.resize((width, height), kind, (x0, 0, x1, height))
    return np.asarray(part), Placement(height, width, min(top, 0), min(left, 0))


def _span(length: int, resized: int, start: int, shown: int) -> tuple[slice, float, float]:
    """Along one axis, the pixels that the row needs, and where it begins and ends among them.

    Cutting first keeps those two numbers small, as Pillow holds them in single precision.
    """
    begin, end = (at * length / resized for at in (max(start, 0), min(start + shown, resized)))
    reach = _SUPPORT * math.ceil(length / resized) + 1
    first = max(0, int(begin) - reach)
    return slice(first, math.ceil(end) + reach), begin - first, end - first
