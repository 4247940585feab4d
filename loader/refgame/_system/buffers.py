"""Host memory that is reused only once nobody can see it.

Fresh pages cost several times more to fault in than to fill, so large outputs are leased.
"""

import math
import weakref
from collections import deque

import numpy as np
import torch

from .faults import passing_faults

CPU = torch.device("cpu")
_ALIGNMENT = 64
# Below this size, malloc reuses its memory anyway.
_SMALLEST_LEASE = 128 * 1024
_NUMPY_TYPES = {
    torch.float32: "f4",
    torch.float16: "f2",
    torch.uint8: "u1",
    torch.complex128: "c16",
}


class BufferPool:
    """Lends out large host tensors, and takes their memory back when they are dropped."""

    def __init__(self, most_idle: int = 3) -> None:
        # A deque needs no lock, which a finalizer must not take, and drops its own surplus.
        self._idle: deque[memoryview] = deque(maxlen=most_idle)

    def lease(self, shape: tuple[int, ...], dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        """An aligned, unfilled tensor whose memory returns here when its last view dies."""
        size = math.prod(shape) * dtype.itemsize
        if size < _SMALLEST_LEASE:
            return torch.empty(shape, dtype=dtype, device=CPU)
        buffer = self._take(size)
        # The tensor's storage holds this very array, so it outlives every view and export.
        array = np.ndarray(shape, _NUMPY_TYPES.get(dtype) or f"i{dtype.itemsize}", buffer)
        weakref.finalize(array, self._idle.append, buffer).atexit = False
        tensor = torch.from_numpy(array)
        return tensor if tensor.dtype is dtype else tensor.view(dtype)

    def _take(self, size: int) -> memoryview:
        try:
            while len(buffer := self._idle.pop()) < size:
                pass
        except IndexError:
            # NumPy asks for huge pages where the kernel offers them.
            with passing_faults(f"hold {size:,} bytes of images"):
                memory = np.empty(size + _ALIGNMENT, np.uint8)
            start = -memory.ctypes.data % _ALIGNMENT
            return memory.data[start : start + size]
        return buffer
