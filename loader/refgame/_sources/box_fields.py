"""Reads the fields that give boxes, in whichever way a table writes them."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Floats
from .._errors import DataError, OptionError, some
from .._images.boxes import Boxes
from .._table.column_types import GAPS
from .roles import BoxFields, Field

_ORDERS = ("xywh", "xyxy", "cxcywh")
_FORMAT = re.compile(rf"({'|'.join(_ORDERS)})(,pixels|,shares)?")
_LARGEST_SHARE = 1.1  # Boxes may overshoot their image a little.
_CHOICES = (
    "pass box_format='xywh' for the top left corner and the size, 'xyxy' for two corners, or "
    "'cxcywh' for the centre and the size"
)


def check_box_format(given: object) -> None:
    is_format = isinstance(given, str) and _FORMAT.fullmatch(given)
    if not (given is None or given is False or is_format):
        raise OptionError(
            f"box_format must be False or one of {some(_ORDERS)}, which may go on with ,pixels or "
            f",shares; got {given!r}"
        )


def read_boxes(found: BoxFields, box_format: str, place: Callable[[int], str]) -> Boxes:
    """A box for each row, with NaN for a gap. Raises `DataError` if there are two readings."""
    names = some([field.name for field in found.fields])
    values = np.hstack([_numbers(field, 4 // len(found.fields), place) for field in found.fields])
    order, _, unit = box_format.partition(",")
    are_shares = unit == "shares" if unit else _are_shares(values, place)
    # YOLO's files have shares, and call the centre x and y.
    if not order and (not found.order or (are_shares and found.may_be_centres)):
        raise DataError(f"{place(0)}: the boxes in {names} can be read in several ways: {_CHOICES}")

    order = order or found.order
    if order == "xyxy":
        values[:, 2:] -= values[:, :2]
    elif order == "cxcywh":
        values[:, :2] -= values[:, 2:] / 2
    boxes = Boxes.rounded(values, are_shares=are_shares)
    if not found.image_size:
        return boxes
    sizes = np.hstack([_numbers(field, 1, place) for field in found.image_size])
    is_known = (sizes > 0).all() and not are_shares  # Shares hold for a resized image too.
    return boxes._replace(drawn_on=sizes.astype(np.int64)) if is_known else boxes


def _are_shares(values: Floats, place: Callable[[int], str]) -> bool:
    largest = values.max(axis=1)
    like_shares = (largest > 0) & (largest <= _LARGEST_SHARE)
    like_pixels = largest > _LARGEST_SHARE
    if like_shares.any() and like_pixels.any():
        raise DataError(
            f"{place(int(like_shares.argmax()))} has a box that seems to be in shares, and "
            f"{place(int(like_pixels.argmax()))} one in pixels: mend them, or say which they are, "
            "as in box_format='xywh,pixels' or 'xyxy,shares'"
        )
    return bool(like_shares.any())


def _numbers(field: Field, count: int, place: Callable[[int], str]) -> Floats:
    """`count` numbers for each row."""
    values = field.read()
    try:
        numbers = np.array(values, np.float64).reshape(len(values), count)
    except (TypeError, ValueError):  # There are gaps, or lists that are written as texts.
        has_commas = count == 1 and getattr(values, "separator", ",") == ";"
        numbers = np.empty((len(values), count))
        for row, value in enumerate(values):
            try:
                numbers[row] = _parsed(value.replace(",", ".") if has_commas else value, count)
            except (TypeError, ValueError):
                wanted = "a number" if count == 1 else f"{count} numbers"
                raise DataError(
                    f"{place(row)}: {field.name!r} must hold {wanted}; got {value!r:.80}. "
                    "To keep whole images, pass box_format=False"
                ) from None
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def _parsed(value: Any, count: int) -> Floats:
    if isinstance(value, str):
        value = [] if value.lower() in GAPS else re.findall(r"[^][(),;\s]+", value)
    if value is None or not np.size(value):
        return np.full(count, np.nan)
    return np.array(value, np.float64).reshape(count)
