"""Fits a picture on the host into a row."""

from typing import cast

import cv2
import numpy as np
import torch

from .._arrays import Bytes
from .row_format import Placement, RowFormat

RGB, BGR = (0, 1, 2), (2, 1, 0)


def resize(picture: Bytes, row_format: RowFormat) -> tuple[Bytes, Placement]:
    """Takes and gives `[height, width, 3]`."""
    placement = row_format.place(*picture.shape[:2])
    if row_format.resample == "linear":
        size = (placement.width, placement.height)
        return cast(Bytes, cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR)), placement
    # OpenCV lacks Pillow's filter. torch has it, and is fastest on channels-last uint8.
    batch = torch.from_numpy(picture[None]).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(batch, placement[:2], mode="bilinear", antialias=True)
    return np.ascontiguousarray(resized.numpy()[0].transpose(1, 2, 0)), placement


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
