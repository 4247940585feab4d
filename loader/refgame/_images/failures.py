"""Why an image fails to decode: its content, or a lack of memory.

Decoders report a lack of memory as damaged data. So a file counts as bad only if it fails twice,
with memory to spare.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._runtime.faults import is_passing

Result = TypeVar("Result")
# More than any codec takes. A progressive CMYK JPEG, for one, has 8 bytes of coefficients alone.
_BYTES_PER_PIXEL = 24
_BYTES_PER_IMAGE = 8 << 20


class Unreadable(Exception):
    """Why one image, or one decoder's attempt at it, failed."""


class Undecodable(Unreadable):
    """A codec gave up.

    The file may still be sound, since codecs report a lack of memory as damaged data.
    `confirmed` tells the two apart.
    """

    @classmethod
    def of(cls, error: Exception, reason: str) -> "Undecodable":
        """Wraps a library's error. One that is the machine's fault is raised as it is."""
        if is_passing(error):
            raise error
        return cls(reason)


def confirmed(decode: Callable[[], Result], pixels: int) -> Result:
    """Calls `decode`, and blames the file only if it fails twice while memory is to spare.

    Where memory is short it raises `MemoryError`, so that a sound image is never skipped.
    """
    try:
        return decode()
    except Undecodable:
        _require_room(pixels)
    try:  # Another thread may have held the memory, and let go of it since.
        return decode()
    except Undecodable:
        _require_room(pixels)
        raise


def _require_room(pixels: int) -> None:
    """Raises `MemoryError` if a decode would not fit. Memory that is never written is free."""
    np.empty(pixels * _BYTES_PER_PIXEL + _BYTES_PER_IMAGE, np.uint8)
