"""A data set's columns, and the bytes that they take in replies."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from fastapi import HTTPException
from numpy.typing import NDArray

from refgame import Catalog, DataError, ResourceError
from refgame._serving import Lock, chosen_columns, holds_texts, whole, wire

from .schemas import Body, without_folder

_BYTES_PER_PAGE = 16 << 20
# A comma and a space after each text, and the brackets around a game's.
_BETWEEN_TEXTS = 4
_Reply = tuple[int, Callable[[], Body]]
"""A reply's size, and the function that builds it."""


class ServedColumns:
    """One data set's columns. Its methods may read files, so they run on threads."""

    def __init__(self, catalog: Catalog, root: str, most_bytes: int) -> None:
        self._catalog = catalog
        self._root = root
        self._page_bytes = min(_BYTES_PER_PAGE, most_bytes // 2)
        self._sizes: dict[str, NDArray[np.int64]] = {}
        self._lock = Lock()  # Clients that start together would each read the whole column.

    def names(self) -> _Reply:
        with self._reading():
            names = list(self._catalog.columns)
        return len(json.dumps(names)), lambda: Body(wire.encode({"names": names}))

    def page(self, name: str, start: int) -> _Reply:
        """The values from item `start` on: as many as fit, and at least one."""
        whole("start", start, 0, len(self._catalog) - 1)
        totals = np.cumsum(self._bytes_of_each(name)[start:])
        count = max(1, int(np.searchsorted(totals, self._page_bytes, "right")))

        def build() -> Body:
            values = self._catalog.columns[name][start : start + count]
            sent = values.tolist() if holds_texts(values) else torch.from_numpy(values.copy())
            return Body(wire.encode({"values": sent}))

        return int(totals[count - 1]), build

    def named(self, given: Sequence[str]) -> list[str]:
        """`a,b` stands for two columns, unless one has that very name."""
        if not given:
            return []
        with self._reading():
            known = list(self._catalog.columns)
        names = []
        for text in given:
            names += [text] if text in known else text.split(",")
        return names

    def read(self, given: Sequence[str]) -> list[str]:
        """As `named`, once those that the data set has are known to be readable."""
        names = self.named(given)
        for name in names:
            if name in self._catalog.columns:
                self._bytes_of_each(name)
        return names

    def most_bytes_per_image(self, given: Sequence[str]) -> int:
        names = self.named(given)
        if not names:
            return 0
        with self._reading():
            distinct = chosen_columns(self._catalog.columns, names)
        return sum(int(self._bytes_of_each(name).max()) for name in distinct)

    def _bytes_of_each(self, name: str) -> NDArray[np.int64]:
        if name not in self._sizes:
            with self._reading():
                column = self._catalog.columns[name]
                if holds_texts(column):
                    sizes = np.array([len(json.dumps(one)) + _BETWEEN_TEXTS for one in column])
                else:
                    sizes = np.full(len(column), column[:1].nbytes)
                self._sizes[name] = sizes
        return self._sizes[name]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turns an unreadable column into status 424."""
        try:
            with self._lock:
                yield
        except ResourceError:
            raise
        except DataError as error:
            raise HTTPException(424, without_folder(error, self._root)) from error
