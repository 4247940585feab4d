"""Progress bars on standard error."""

import sys
import threading
from typing import Any

from tqdm import tqdm


class ProgressBar(tqdm):  # type: ignore[type-arg]
    """A tqdm bar that closes itself at its total, and writes whole lines to a log."""

    monitor_interval = 0  # Or tqdm would start a thread.
    _lock = threading.RLock()  # Making tqdm's own would fix the start method of multiprocessing.

    total: int

    def advance(self, count: float) -> None:
        if self.n + count < self.total:
            self.update(count)
        else:
            self.n += count
            self.delay = 0  # Or a bar that ends within its delay would never show.
            self.close()

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if sys.stderr.isatty():
            super().display(msg, pos)
        else:
            print(self, file=sys.stderr, flush=True)

    def __del__(self) -> None:
        """A bar that was given up must not print at some later time."""


def progress_bar(title: str, total: int, **options: Any) -> ProgressBar:
    """Shows twice a second on a terminal, else every 10 s, and at its end. Options are tqdm's."""
    is_terminal = sys.stderr.isatty()
    seconds = 0.5 if is_terminal else 10
    return ProgressBar(
        desc=title,
        total=total,
        delay=seconds,
        mininterval=seconds,
        miniters=0,
        position=0,
        nrows=20,  # Without it, a terminal that reports no size would show nothing.
        leave=is_terminal,
        **options,
    )
