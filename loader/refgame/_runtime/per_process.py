"""Things that a forked child must not share with its parent, such as connections."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

from .locks import Lock

Value = TypeVar("Value")


class PerProcess(Generic[Value]):
    """Makes a value once in each process that asks for it. A pickle holds none."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        # A child keeps its parent's value too, as collecting it could close what they share.
        self._values: dict[int, Value] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._make,)

    def get(self) -> Value:
        process = os.getpid()
        with self._lock:
            if process not in self._values:
                self._values[process] = self._make()
        return self._values[process]
