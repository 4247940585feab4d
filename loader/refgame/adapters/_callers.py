"""Finds out which trainer is calling, where the call itself does not say."""

import sys
from types import FrameType


def calling_method(*class_names: str) -> FrameType | None:
    """The nearest call on this thread's stack to a method of one of these classes."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_qualname.partition(".")[0] not in class_names:
        frame = frame.f_back
    return frame
