"""A progress bar on standard error."""

import sys
import time

_WIDTH = 24


class Progress:
    """Redraws one line on a terminal, and writes a line now and then to a log."""

    def __init__(self, title: str, total: int) -> None:
        self._title, self._total, self._done = title, total, 0
        self._began = self._shown = time.monotonic()
        self._is_terminal = sys.stderr.isatty()

    def __call__(self, count: int) -> None:
        self._done += count
        now, finished = time.monotonic(), self._done >= self._total
        if count and (finished or now - self._shown > (0.1 if self._is_terminal else 10)):
            self._shown = now
            filled = _WIDTH * self._done // self._total
            rate = self._done / max(now - self._began, 1e-3)
            line = f"{self._title} [{'#' * filled:<{_WIDTH}}] {self._done:,}/{self._total:,}"
            end = "\r" if self._is_terminal and not finished else "\n"
            print(f"{line}, {rate:,.0f}/s ", end=end, file=sys.stderr, flush=True)
