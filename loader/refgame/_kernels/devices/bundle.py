"""Several arrays in one run of bytes, so that one copy moves them all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

# Enough for any number type, and for a kernel's widest load.
_ALIGNMENT = 16


class Bundle:
    """A place for each array, between byte `start` and byte `end`."""

    def __init__(self, arrays: Sequence[NDArray[Any]], start: int = 0) -> None:
        self._places, self.end = list[tuple[NDArray[Any], slice]](), start
        for array in arrays:
            first = self.end + -self.end % _ALIGNMENT
            self.end = first + array.nbytes
            self._places.append((array, slice(first, self.end)))

    def write(self, buffer: torch.Tensor) -> None:
        """Copies the arrays, as they are now, into bytes on the host."""
        memory = buffer.numpy()
        for array, place in self._places:
            memory[place] = array.ravel().view(np.uint8)

    def views(self, memory: torch.Tensor) -> list[torch.Tensor]:
        """The arrays in a copy of that buffer."""
        return [
            memory[place].view(torch.from_numpy(array).dtype).view(array.shape)
            for array, place in self._places
        ]
