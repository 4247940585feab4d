"""Host memory that is reused only once nobody can see it.

Fresh pages cost several times more to fault in than to fill, so large outputs are leased.
"""

import ctypes
import math
import mmap
import tracemalloc
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch

from .._arrays import Bytes
from .faults import passing_faults

CPU = torch.device("cpu")
# Below this size, malloc reuses its memory anyway.
_SMALLEST_LEASE = 128 * 1024
# Huge pages are several times quicker to fault in, but would waste memory on a small buffer.
_HUGE_PAGES_FROM = 4 << 20
_NUMPY_TYPES = {
    torch.float32: "f4",
    torch.float16: "f2",
    torch.uint8: "u1",
    torch.complex128: "c16",
}


def fresh_pages(size: int) -> Bytes:
    """Memory straight from the system, which gets it back as soon as the last view dies.

    malloc would keep it. Once a large block has been freed, glibc cuts the next ones from the
    threads' heaps, and each of those holds on to megabytes after the catalog has gone.
    """
    try:
        pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)  # A fork gets its own copy.
    except OSError as error:
        raise MemoryError(f"the system refuses {size:,} bytes") from error
    if size >= _HUGE_PAGES_FROM:
        with suppress(AttributeError, OSError):  # Only Linux has them, and not every build.
            pages.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(pages, np.uint8, size)
    if tracemalloc.is_tracing():  # Let it count this memory, as it counts NumPy's own arrays.
        block = np.lib.tracemalloc_domain, ctypes.c_size_t(array.ctypes.data)
        ctypes.pythonapi.PyTraceMalloc_Track(*block, ctypes.c_size_t(size))
        weakref.finalize(pages, ctypes.pythonapi.PyTraceMalloc_Untrack, *block)
    return array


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
        # NumPy lacks some of torch's types, such as bfloat16. Integers stand in for those.
        array = np.ndarray(shape, _NUMPY_TYPES.get(dtype) or f"i{dtype.itemsize}", buffer)
        # The tensor's storage holds this very array, so it outlives every view and export.
        weakref.finalize(array, self._idle.append, buffer).atexit = False
        tensor = torch.from_numpy(array)
        return tensor if tensor.dtype is dtype else tensor.view(dtype)

    def clear(self) -> None:
        """Drops the idle buffers. Those that are lent out now will not come back."""
        self._idle = deque(maxlen=self._idle.maxlen)

    def _take(self, size: int) -> memoryview:
        """An idle buffer or a new one. Idle ones that are too small are dropped on the way."""
        try:
            while True:
                buffer = self._idle.pop()
                if len(buffer) >= size:
                    return buffer
        except IndexError:
            with passing_faults(f"hold {size:,} bytes of images"):
                return fresh_pages(size).data
