"""Lets long work stop once nobody waits for it, such as a reply whose client has gone."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")
_is_abandoned: ContextVar[threading.Event | None] = ContextVar("is_abandoned", default=None)


class _Abandoned(BaseException):
    """Not an `Exception`, so that nothing on its way takes it for a bad image."""


def unless_abandoned(work: Callable[[], Result], is_abandoned: threading.Event) -> Result | None:
    """Does the work in this thread, or gives None if the event is set before it ends."""
    earlier = _is_abandoned.set(is_abandoned)
    try:
        stop_if_abandoned()
        return work()
    except _Abandoned:
        return None
    finally:
        _is_abandoned.reset(earlier)


def stop_if_abandoned() -> None:
    """For long loops to call wherever stopping leaves nothing half done."""
    if (event := _is_abandoned.get()) and event.is_set():
        raise _Abandoned
