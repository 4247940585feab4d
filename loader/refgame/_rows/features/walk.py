"""A walk through objects that refer to each other, which hashes what it is told of them."""

from collections import deque
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any

import torch
import xxhash

SCALARS = (NoneType, EllipsisType, bool, int, float, complex, str, bytes, torch.dtype)
# Far more than the largest models have. Beyond it, a model refers to a whole program.
_MOST_VALUES = 1_000_000


class Walk:
    def __init__(self) -> None:
        self.whole = xxhash.xxh3_128()
        self.weights = xxhash.xxh3_128()
        """Of the tensors, arrays and floats alone."""
        self.unseen: str | None = None
        """The first thing that the hashes do not cover."""
        self.entered: set[object] = set()
        """The classes and library functions whose insides are hashed already."""
        # The values are held, so that no other gets the id of one.
        self._met: dict[int, tuple[int, object]] = {}
        self._queue: deque[object] = deque()

    def has_met(self, value: object) -> bool:
        return id(value) in self._met

    def write(self, *facts: object) -> None:
        """Hashes plain values at once."""
        self.whole.update(ascii(facts).encode())

    def numbers(self, layout: object, data: bytes | memoryview) -> None:
        digest = xxhash.xxh3_128_digest(data)
        self.write(layout, digest)
        self.weights.update(digest)

    def follow(self, *values: object) -> None:
        """Queues any objects for a visit. Recursion would overflow on a deep model."""
        self.write(len(values))
        self._queue.extend(values)

    def miss(self, what: str) -> None:
        self.unseen = self.unseen or what

    def note_use(self, culprit: str | None) -> None:
        if culprit:
            self.miss(f"code that uses {culprit}")

    def run(self, visit: Callable[["Walk", Any], None]) -> None:
        """Empties the queue. `visit` gets each object once, and no scalar or tuple."""
        for _ in range(_MOST_VALUES):
            if not self._queue:
                return
            value = self._queue.popleft()
            try:
                self._step(value, visit)
            except Exception:  # An object may raise anything when asked for its state.
                self.miss(f"a {type(value).__name__}")
        self.miss(f"more than {_MOST_VALUES:,} values")

    def _step(self, value: Any, visit: Callable[["Walk", Any], None]) -> None:
        kind = type(value)
        if kind in SCALARS:
            self.write(value)
            if kind is float:
                self.weights.update(value.hex().encode())
        elif kind is tuple:  # Whether equal tuples are one object is up to Python.
            self.follow(*value)
        elif self.has_met(value):
            self.write("again", self._met[id(value)][0])
        else:
            self._met[id(value)] = (len(self._met), value)
            self.write(kind.__name__)
            visit(self, value)
