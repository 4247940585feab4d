"""Why an image fails to decode: its content, or a lack of memory."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._runtime.faults import is_passing

Result = TypeVar("Result")
# More than any codec takes. A progressive CMYK JPEG, for one, has 8 bytes of coefficients alone.
_BYTES_PER_PIXEL, _BYTES_PER_IMAGE = 24, 8 << 20


class Unreadable(Exception):
    """Why one image, or one decoder's attempt at it, failed."""


class Undecodable(Unreadable):
    """A codec gave up. Codecs report a failed allocation as damaged data, so see `confirmed`."""

    @classmethod
    def of(cls, error: Exception, reason: str) -> "Undecodable":
        """Raises the library's error again if that plainly blames the machine."""
        if is_passing(error):
            raise error
        return cls(reason)


def confirmed(decode: Callable[[], Result], pixels: int) -> Result:
    """Blames the file only if it fails twice with memory to spare. Else raises `MemoryError`."""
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
    np.empty(pixels * _BYTES_PER_PIXEL + _BYTES_PER_IMAGE, np.uint8)  # No page is touched.
