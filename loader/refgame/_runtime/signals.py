"""Keeps signal handlers from running in the middle of something."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType


@contextmanager
def handlers_deferred() -> Iterator[None]:
    """The program's handlers run when the block ends. A plain Ctrl-C still interrupts it."""
    if threading.current_thread() is not threading.main_thread():  # They never run here.
        yield
        return
    handlers = {}
    for number in map(int, signal.valid_signals()):
        handler = signal.getsignal(number)
        if callable(handler) and handler is not signal.default_int_handler:
            handlers[number] = handler
    # A child that is forked inside the block may never reach its end, so it defers nothing.
    deferring_in: int | None = os.getpid()

    def defer(number: int, frame: FrameType | None) -> None:
        if deferring_in == os.getpid():
            afterwards.callback(handlers[number], number, frame)
        else:
            handlers[number](number, frame)

    with ExitStack() as afterwards:
        try:
            for number in handlers:
                signal.signal(number, defer)
            yield
        finally:
            deferring_in = None
            for number, handler in handlers.items():
                signal.signal(number, handler)
