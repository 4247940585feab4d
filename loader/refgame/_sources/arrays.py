"""A source that is an array: in memory, mapped, or an HDF5 data set."""

import os
from typing import Any, Literal

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import DataError, OptionError, warn
from .._images.choose import DecoderName
from .._images.row_format import RowFormat
from .._images.whole import as_png
from .._kernels.located import RowType
from .._options import as_array
from .._pixels import Pixels
from .._rows.producers.arrays import CopyingProducer, ResizingProducer
from .._rows.producers.decoding import Decoding
from .._rows.producers.producer import Producer
from .._rows.tiers.memory import ArrayTier
from .._rows.tiers.tier import Tier
from .source import Source

# Types that NumPy lacks are kept as their bits.
_BITS = {1: torch.uint8, 2: torch.int16}
_IMAGES_SAMPLED = 64
# Black and white that come out closer than this were not meant so.
_LEAST_CONTRAST = 0.1
_TWO_LEVELS = "these images seem to hold only 0 and 1, which is all but black out of 255"


class ArraySource(Source):
    """Record i is `data[i]`: an image, or a row of any shape that keeps its values."""

    layout = "arrays"
    making: Literal["copied"] = "copied"
    keys_are_positions = True
    has_two_levels = False
    """Whether its uint8 images seem to hold only 0 and 1."""

    def __init__(self, data: Any, channels_first: bool | None, images: bool | None = None) -> None:
        own_type = None
        if isinstance(data, torch.Tensor) and data.is_floating_point() and data.itemsize in _BITS:
            data, own_type = data.detach().view(_BITS[data.itemsize]), data.dtype
        self.is_mapped = isinstance(data, np.memmap)
        is_hdf5 = type(data).__module__.startswith("h5py")
        self.data = array = _Hdf5Rows(data) if is_hdf5 else as_array("data", data)
        found = f"got {own_type or array.dtype} of shape {list(array.shape)}"
        try:
            self.dtype = (
                own_type or torch.from_numpy(np.empty(0, array.dtype.newbyteorder("="))).dtype
            )
        except TypeError:
            raise OptionError(f"data must hold numbers; {found}") from None
        if not array.shape or not all(array.shape):
            raise OptionError(f"data must hold a row for each item; {found}")

        may_be_images = len(array.shape) in (3, 4) and self.dtype in (torch.uint8, torch.bool)
        if images and not may_be_images:
            raise OptionError(f"images must be uint8 [N,H,W,C], [N,C,H,W] or [N,H,W]; {found}")
        self.holds_images = may_be_images and images is not False
        self.vectors = None if self.holds_images else RowType(array.shape[1:], self.dtype)
        if self.holds_images:
            self._is_channels_first = _is_channels_first(array.shape, channels_first)
            sample = np.unique(np.linspace(0, array.shape[0] - 1, _IMAGES_SAMPLED).astype(np.int64))
            self.has_two_levels = self.dtype == torch.uint8 and self.data[sample].max() == 1
            if self.has_two_levels:
                warn(f"{_TWO_LEVELS}: if 1 is white, pass data.astype(bool)")

    def read(self, records: Ints) -> NDArray[Any]:
        """Of sorted records. Images come as uint8 `[N, H, W, 1 or 3]`."""
        rows = self.data[records]
        if self.holds_images:
            rows = rows * np.uint8(255) if rows.dtype == bool else rows
            rows = rows[..., None] if rows.ndim == 3 else rows
            rows = rows.transpose(0, 2, 3, 1) if self._is_channels_first else rows
        return rows

    def original(self, record: int) -> bytes:
        if self.vectors:
            return super().original(record)
        return as_png(self.read(np.array([record]))[0])

    def require(self, pixels: Pixels, decoder: DecoderName) -> None:
        super().require(pixels, decoder)
        if not self.has_two_levels or pixels.dtype == torch.uint8:
            return
        std = 1 if pixels.std is None else np.abs(pixels.std).min()
        if pixels.max_value / 255 / std < _LEAST_CONTRAST:
            raise OptionError(
                f"{_TWO_LEVELS}: if 1 is white, pass data.astype(bool), or keep the values with "
                "Pixels(max_value=255)"
            )

    def digests_of(self, records: Ints) -> list[int]:
        rows = self.read(records)
        rows = rows.astype(rows.dtype.newbyteorder("<"), copy=False)
        return [xxhash.xxh3_64_intdigest(row.tobytes()) for row in rows]

    def producer(self, wanted: RowFormat, decoding: Decoding) -> Producer:
        if self.vectors:
            return CopyingProducer(self.read, self.vectors)
        return ResizingProducer(self.read, wanted)

    def in_place(self) -> Tier | None:
        data = self.data
        # A mapped file may be slow to read, so helpers copy its rows ahead of time.
        if self.holds_images or self.is_mapped or not isinstance(data, np.ndarray):
            return None
        return ArrayTier(data) if data.flags.c_contiguous and data.dtype.isnative else None


class _Hdf5Rows:
    """Reads only the rows that are asked for. Another process opens the file anew."""

    def __init__(self, data: Any) -> None:
        self._stored = getattr(data, "_dset", data)  # What `astype` wraps.
        if not hasattr(self._stored, "dtype"):
            raise OptionError(f"data must be one of the HDF5 file's data sets: {list(data)}")
        require_hdf5_sources(self._stored)
        self.shape = self._stored.shape
        self.dtype = data[:0].dtype

    def __getitem__(self, records: Ints) -> NDArray[Any]:
        # By slices, as h5py's own lists of indices cost quadratically.
        runs = np.split(records, np.flatnonzero(np.diff(records) != 1) + 1)
        rows = [self._stored[run[0] : run[-1] + 1] for run in runs]
        return np.concatenate(rows).astype(self.dtype, copy=False)

    def __reduce__(self) -> tuple[object, ...]:
        path = os.path.abspath(self._stored.file.filename)
        return _reopen_hdf5, (path, self._stored.name, self.dtype)


def require_hdf5_sources(data: Any) -> None:
    """HDF5 gives zeros for a part of a virtual data set that it cannot find."""
    import h5py

    folder = os.path.dirname(data.file.filename)
    for _, file, name, _ in data.virtual_sources() if data.is_virtual else ():
        own = data.file.filename if file == "." else file
        places = [os.path.join(folder, own), own, os.path.join(folder, os.path.basename(own))]
        found = next(filter(os.path.isfile, places), None)
        if found:
            with h5py.File(found, data.file.mode if file == "." else "r") as source:
                if name in source:
                    continue
        raise DataError(
            f"{data.file.filename}: {data.name} needs {name} of {file}, which is missing"
        )


def _reopen_hdf5(path: str, name: str, dtype: np.dtype[Any]) -> _Hdf5Rows:
    import h5py

    return _Hdf5Rows(h5py.File(path, "r")[name].astype(dtype))


def _is_channels_first(shape: tuple[int, ...], given: bool | None) -> bool:
    if len(shape) == 3:
        return False
    may_be_first = shape[1] in (1, 3)
    may_be_last = shape[3] in (1, 3)
    if given is None and may_be_first and may_be_last:
        raise OptionError(
            f"the channels of shape {list(shape)} could be first or last: pass channels_first"
        )
    is_first = may_be_first if given is None else given
    if not (may_be_first if is_first else may_be_last):
        raise OptionError(
            f"images need 1 or 3 channels; got shape {list(shape)}. For rows that are no images, "
            "pass images=False"
        )
    return is_first
