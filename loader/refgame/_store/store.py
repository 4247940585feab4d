"""Finds the rows that a batch needs, and has the missing ones filled ahead of time."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from .._arrays import Ints
from .._assemble.kernel import Part
from .._errors import ImageError, warn
from .._system.buffers import BufferPool
from .._system.devices import Writer, keep_for_current_stream, upload
from .._system.workers import Workers
from .shelf import Budget, Shelf
from .source import RowSource


class Chunk:
    """A few rows to fill, by whichever thread gets to them first."""

    def __init__(self, items: Ints, fill: Callable[["Chunk"], None]) -> None:
        self.items = items
        self.rows: torch.Tensor | None = None
        """Set if the shelf had no room for all of them."""
        self.errors: Mapping[int, str] = {}
        self.done = False
        self._fill = fill
        self._lock = threading.Lock()

    def complete(self, *, wait: bool) -> None:
        if not self.done and self._lock.acquire(blocking=wait):
            try:
                if not self.done:
                    self._fill(self)
                    self.done = True
            finally:
                self._lock.release()


def _help_with(reference: "weakref.ref[Chunk]") -> None:
    # A chunk that no batch wants any more is gone. After an error, whoever waits for the chunk
    # tries it again, and so gets the error in their own thread.
    if chunk := reference():
        with suppress(Exception):
            chunk.complete(wait=False)


class Store:
    def __init__(
        self, items: int, source: RowSource, device: torch.device, budget: Budget, workers: Workers
    ) -> None:
        self.source, self.device = source, device
        self.decoded = self.fallbacks = 0
        self._writer = Writer(device)
        self.shelf = Shelf(items, source, self._writer, budget)
        self._workers = workers
        self._buffers = BufferPool(most_idle=32)
        self._pending: dict[int, weakref.ref[Chunk]] = {}
        self._notices: list[str] = []
        self._warned = False
        self._lock = threading.Lock()

    def locate(self, items: Ints) -> Part | None:
        """Where the rows are, with slots in the shape of `items`, if all of them are at hand."""
        slots = self.shelf.slots[items]
        if slots.min() < 0:
            return None
        keep_for_current_stream(self.shelf.rows)
        return Part(self.shelf.rows, upload(slots, self.device))

    def request(self, items: Ints) -> list[Chunk]:
        """Starts on the missing rows. Dropping the chunks withdraws the request."""
        chunks: dict[Chunk, None] = {}
        with self._lock:
            new = []
            for item in np.unique(items[self.shelf.slots[items] < 0]).tolist():
                if (reference := self._pending.get(item)) and (chunk := reference()):
                    chunks[chunk] = None
                else:
                    new.append(item)
            for start in range(0, len(new), size := self.source.chunk_size):
                chunk = Chunk(np.array(new[start : start + size]), self._fill)
                chunks[chunk] = None
                reference = weakref.ref(chunk)
                self._pending.update(dict.fromkeys(new[start : start + size], reference))
                self._workers.offer(partial(_help_with, reference))
        return list(chunks)

    def collect(self, items: Ints, chunks: Sequence[Chunk]) -> list[Part]:
        """Waits for a request, and tells where its rows are."""
        for wait in (False, True):
            for chunk in chunks:
                chunk.complete(wait=wait)
        if self._notices and not self._warned:
            self._warned = True
            warn(self._notices[0])
        for chunk in chunks:
            for item, message in chunk.errors.items():
                if item in items:
                    raise ImageError(message)
        if part := self.locate(items):
            return [part]

        slots = self.shelf.slots[items]
        parts = [self._part(self.shelf.rows, slots, np.flatnonzero(slots >= 0))]
        missing = slots < 0
        for chunk in chunks:
            if chunk.rows is not None:
                slots = np.searchsorted(chunk.items, items)
                here = missing & (chunk.items.take(slots, mode="clip") == items)
                parts.append(self._part(chunk.rows, slots, np.flatnonzero(here)))
                missing &= ~here
        assert not missing.any()
        return [part for part in parts if part.slots.numel()]

    def _part(self, rows: torch.Tensor, slots: Ints, places: Ints) -> Part:
        keep_for_current_stream(rows)
        return Part(rows, upload(slots[places], self.device), upload(places, self.device))

    def _fill(self, chunk: Chunk) -> None:
        items, shape = chunk.items, (len(chunk.items), *self.source.row_shape)
        allocate = self._buffers.lease if self.device.type == "cpu" else self._writer.empty
        rows = allocate(shape, self.source.dtype)
        with self._writer.writing():
            filled = self.source.fill(items, rows)
        if filled.errors:
            for place, item in enumerate(items.tolist()):
                if item not in filled.errors:
                    self.shelf.keep(items[place : place + 1], rows[place : place + 1])
        else:
            self.shelf.keep(items, rows)
        chunk.errors = filled.errors
        if self.shelf.slots[items].min() < 0:
            chunk.rows = rows
        with self._lock:
            for item in items.tolist():
                self._pending.pop(item, None)
            self.decoded += filled.decoded
            self.fallbacks += filled.fallbacks
            if filled.notice and not self._notices:
                self._notices.append(filled.notice)
