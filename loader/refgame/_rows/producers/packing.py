"""Rows that are packed images."""

from collections.abc import Callable

import numpy as np
import torch

from ..._arrays import Bytes, Ints
from ..._errors import warn
from ..._images import packed as reference
from ..._images.packed import VERSION, packed_bytes, padded
from ..._kernels.located import RowType
from ..._runtime.forks import LIBRARIES
from .producer import Filled, Producer


class PackingProducer(Producer):
    """Packs the images that another producer makes."""

    def __init__(self, images: Producer) -> None:
        from ..._kernels.cpu.packed import compile_packer

        _, height, width = images.row_type.shape
        self._images = images
        self.name = images.name
        self.chunk_size = images.chunk_size
        self.groups = images.groups
        self.least_chunk_size = images.least_chunk_size
        self.shares_calls = images.shares_calls
        self.scenes = images.scenes
        self.holders = images.holders
        self.row_type = RowType((packed_bytes(height, width),))
        self._padding = [(0, 0), *((0, padded(side) - side) for side in (height, width))]
        if images.cache_key:
            packed = f"{images.cache_key['format']},packed={VERSION}"
            self.cache_key = {**images.cache_key, "format": packed}
        self._code: Callable[..., int] | None = None
        try:
            with LIBRARIES.entry():
                self._code = compile_packer(padded(height), padded(width))
        except Exception as error:  # Compilers raise many kinds.
            warn(f"packing with plain torch, as the cpu kernel fails: {error}")

    @property
    def most_chunk_size(self) -> int:  # type: ignore[override]
        return self._images.most_chunk_size

    def grouped(self, records: Ints) -> list[Ints]:
        return self._images.grouped(records)

    def release(self) -> None:
        self._images.release()

    def fill(self, records: Ints, out: Bytes) -> Filled:
        images = np.empty((len(records), self._images.row_type.nbytes), np.uint8)
        filled = self._images.fill(records, images)
        for row, image in zip(out, images[: len(filled.records)], strict=False):
            planes = image.reshape(self._images.row_type.shape)
            if self._code is None:
                row[:] = reference.pack(torch.from_numpy(planes[None]))[0].numpy()
                continue
            if any(after for _, after in self._padding):
                planes = np.pad(planes, self._padding, "edge")
            self._code(planes.ctypes.data, row.ctypes.data)
        return filled
