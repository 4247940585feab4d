"""Fits a picture on the host into a row."""

import math
from collections.abc import Sequence
from typing import cast

import cv2
import numpy as np
import torch
from PIL import Image

from .._arrays import Bytes
from .row_format import Placement, RowFormat

RGB, BGR = (0, 1, 2), (2, 1, 0)
FILTERS = {
    "antialias": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}
# How far Lanczos, the widest filter, reads to each side, in pixels of the smaller image.
_SUPPORT = 3


def resize(picture: Bytes, row_format: RowFormat) -> tuple[Bytes, Placement]:
    """Takes and gives `[height, width, 3]`."""
    placement = row_format.place(*picture.shape[:2])
    if row_format.is_sliver(*picture.shape[:2]):
        return _resize_sliver(picture, row_format, placement)
    size = (placement.width, placement.height)
    if row_format.resample == "linear":
        return cast(Bytes, cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR)), placement
    if not _torch_agrees(row_format.resample, picture, placement):
        resampled = Image.fromarray(picture).resize(size, FILTERS[row_format.resample])
        return np.asarray(resampled), placement
    # OpenCV lacks Pillow's filters. torch has two, and is fastest on channels-last uint8.
    mode = "bicubic" if row_format.resample == "bicubic" else "bilinear"
    batch = torch.from_numpy(picture[None]).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(batch, placement[:2], mode=mode, antialias=True)
    return np.ascontiguousarray(resized.numpy()[0].transpose(1, 2, 0)), placement


def _torch_agrees(resample: str, picture: Bytes, placement: Placement) -> bool:
    """Whether torch's faster resizing stands in for Pillow's.

    Bicubic overshoots, and is clipped between its two passes, so their order matters. torch always
    changes the width first. Pillow 13 changes the height first where that shrinks far more.
    """
    shorter, narrower = picture.shape[0] - placement.height, picture.shape[1] - placement.width
    return resample == "antialias" or (resample == "bicubic" and shorter <= max(0, 2 * narrower))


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


def write_crops(
    rows: Bytes,
    row_format: RowFormat,
    picture: Bytes,
    boxes: Sequence[Sequence[int]],
    order: tuple[int, ...],
) -> None:
    """As torchvision's `resized_crop`: no pixel outside a box affects its row."""
    for row, (top, left, height, width) in zip(rows, boxes, strict=False):
        part = picture[top : top + height, left : left + width].copy()
        write_row(row, row_format, *resize(part, row_format), order)


def write_row(
    row: Bytes, row_format: RowFormat, picture: Bytes, placement: Placement, order: tuple[int, ...]
) -> None:
    """Crops or pads a resized picture, whose channels are in the given order."""
    height, width, top, left = placement
    if height < row_format.height or width < row_format.width:
        row[0], row[1], row[2] = row_format.padding
        row = row[:, -top : height - top, -left : width - left]
    else:
        picture = picture[top : top + row_format.height, left : left + row_format.width]
    cv2.split(picture, [row[plane] for plane in order])
