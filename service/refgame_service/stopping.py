"""Ends a process in time, whatever its threads are doing."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

_SECONDS_TO_EXIT = 3


@contextmanager
def starting(stop_timeout: float) -> Iterator[None]:
    """Inside, SIGTERM and Ctrl-C end the process. Afterwards, their earlier handlers act.

    Either way, a process that is still there after `stop_timeout` and a moment is ended by force.
    """
    earlier = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    has_started = False

    def stop(number: int, frame: FrameType | None) -> None:
        _set_deadline(stop_timeout + _SECONDS_TO_EXIT)
        handler = earlier[signal.Signals(number)]
        if has_started and callable(handler):
            handler(number, frame)
        else:
            sys.exit(0 if number == signal.SIGTERM else 128 + number)

    for number in earlier:
        signal.signal(number, stop)
    yield
    has_started = True


@cache  # So that a second signal does not move the deadline.
def _set_deadline(seconds: float) -> None:
    # This timer needs no GIL, and logs where each thread was stuck.
    faulthandler.dump_traceback_later(seconds, exit=True)


def stop_with_parent() -> None:
    """A worker whose parent was killed would keep the port from the next start."""
    parent = multiprocessing.parent_process()
    if parent is None:
        return

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, name="refgame-parent", daemon=True).start()
