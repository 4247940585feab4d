"""A source that is an array."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import OptionError
from .._table.table import Table
from .source import Source

_VECTOR_TYPES = {2: torch.float16, 4: torch.float32, 8: torch.float64}


class ArraySource(Source):
    """An array whose record i is `data[i]`: images as `[N, H, W, 1 or 3]`, or feature vectors.

    NumPy lacks bfloat16, so such vectors are kept as their bits, and `dtype` tells.
    """

    layout = "arrays"

    def __init__(self, data: Any, labels: Any, channels_first: bool | None) -> None:
        is_bfloat16 = isinstance(data, torch.Tensor) and data.dtype == torch.bfloat16
        array = as_array("data", data.detach().view(torch.int16) if is_bfloat16 else data)
        is_float = is_bfloat16 or (array.dtype.kind == "f" and array.itemsize in _VECTOR_TYPES)
        self.holds_images = array.ndim in (3, 4) and array.dtype == np.uint8
        if not array.size or not (self.holds_images or (array.ndim == 2 and is_float)):
            raise OptionError(
                "data must be float vectors [N,D], or uint8 images [N,H,W,C], [N,C,H,W] or "
                f"[N,H,W]; got {getattr(data, 'dtype', array.dtype)} of shape {list(array.shape)}"
            )
        self.data = _channels_last(array, channels_first) if self.holds_images else array
        self.dtype = (
            torch.bfloat16 if is_bfloat16 else _VECTOR_TYPES.get(array.itemsize, torch.uint8)
        )
        self.table = labelled_table(labels, len(array))

    def read(self, record: int | Ints) -> Any:
        return self.data[record]


def labelled_table(labels: Any, count: int) -> Table:
    values = np.zeros(count, np.int64) if labels is None else as_array("labels", labels)
    if values.shape != (count,):
        raise OptionError(f"labels must have shape [{count}], like data; got {list(values.shape)}")
    if values.dtype.kind == "f" and np.isfinite(values).all() and (values % 1 == 0).all():
        values = values.astype(np.int64)
    elif values.dtype.kind == "O" and all(isinstance(value, str) for value in values):
        values = values.astype(str)
    if values.dtype.kind not in "biuU":
        raise OptionError(
            f"labels must be whole numbers or names, none missing; got {values.dtype}"
        )
    classes, numbers = np.unique(values, return_inverse=True)
    return Table(
        keys=tuple(map(str, range(count))),
        classes=tuple(map(str, classes.tolist())),
        split_names=("",),
        splits=np.zeros(count, np.int64),
        records=np.arange(count),
        labels=numbers,
        instances=np.arange(count),
        views=np.zeros(count, np.uint8),
    )


def as_array(name: str, given: Any) -> NDArray[Any]:
    try:
        return given.numpy(force=True) if isinstance(given, torch.Tensor) else np.asarray(given)
    except (TypeError, ValueError) as error:
        raise OptionError(f"{name} must be an array: {error}") from error


def _channels_last(images: NDArray[Any], channels_first: bool | None) -> NDArray[Any]:
    if images.ndim == 3:
        return images[..., None]
    fits = {True: images.shape[1] in (1, 3), False: images.shape[3] in (1, 3)}
    if channels_first is None:
        if all(fits.values()):
            raise OptionError(
                f"the channels of shape {list(images.shape)} could be first or last: "
                "pass channels_first"
            )
        channels_first = fits[True]
    if not fits[channels_first]:
        raise OptionError(f"images need 1 or 3 channels; got shape {list(images.shape)}")
    return images.transpose(0, 2, 3, 1) if channels_first else images
