"""The unit of work in filling a store."""

import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress

import torch

from .._arrays import Ints


class Chunk:
    """A few rows to fill, by whichever thread gets to them first."""

    def __init__(self, records: Ints, fill: Callable[["Chunk"], None]) -> None:
        self.records = records
        self.loose: tuple[Ints, torch.Tensor] | None = None
        """Records and their rows, if the shelf did not take them all."""
        self.errors: Mapping[int, str] = {}
        self._done = False
        self._fill = fill
        self._lock = threading.Lock()

    def complete(self, *, wait: bool) -> None:
        if not self._done and self._lock.acquire(blocking=wait):
            try:
                if not self._done:
                    self._fill(self)
                    self._done = True
            finally:
                self._lock.release()


def help_with(reference: "weakref.ref[Chunk]") -> None:
    # A chunk that no batch wants any more is gone. After an error, whoever waits for the chunk
    # tries it again, and so gets the error in their own thread.
    if chunk := reference():
        with suppress(Exception):
            chunk.complete(wait=False)
