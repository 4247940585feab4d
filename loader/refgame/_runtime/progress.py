"""Progress bars on standard error."""

import sys
import threading
from typing import Any

from tqdm import tqdm


class ProgressBar(tqdm):  # type: ignore[type-arg]
    """A tqdm bar that closes itself at its total, and writes whole lines to a log."""

    # tqdm's own would start a thread, and fix the start method of multiprocessing.
    monitor_interval, _lock = 0, threading.RLock()

    total: int

    def advance(self, count: float) -> None:
        if self.n + count < self.total:
            self.update(count)
        else:
            self.n, self.delay = self.n + count, 0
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
    pace: dict[str, Any] = {"delay": seconds, "mininterval": seconds, "miniters": 0}
    # Without `nrows`, a terminal that reports no size would show nothing.
    place: dict[str, Any] = {"position": 0, "nrows": 20, "leave": is_terminal}
    return ProgressBar(desc=title, total=total, **pace, **place, **options)
