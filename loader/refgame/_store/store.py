"""Finds the rows that a batch needs, and has the missing ones filled ahead of time.

A row is on the device's shelf, or else in the nearest lower tier: the RAM shelf under a GPU's, the
disk cache, or the source. Rows from there are held only for the batches that asked for them.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from .._arrays import Ints
from .._assemble.kernel import Part
from .._errors import ImageError, warn
from .._system.buffers import BufferPool
from .._system.devices import host_twin, keep_for_current_stream, send_rows, upload
from .._system.workers import Workers
from .chunk import Chunk, help_with
from .shelf import Shelf
from .source import Filled, RowSource

_ROWS_PER_UPLOAD = 256
_Fill = Callable[[Ints, torch.Tensor], Filled]


class Store:
    def __init__(self, source: RowSource, shelves: Sequence[Shelf], workers: Workers) -> None:
        self.source, self.shelf = source, shelves[0]
        self.spill = shelves[1] if len(shelves) > 1 else None
        self.device = self.shelf.writer.device
        self.counts: Counter[str] = Counter()
        self._mapped = source.disk.mapped if source.disk and self.device.type == "cpu" else None
        self._workers = workers
        self._buffers = BufferPool(most_idle=16)
        self._pending: dict[int, weakref.ref[Chunk]] = {}
        self._notices: dict[str, str | None] = {}
        self._lock = threading.Lock()

    def locate(self, records: Ints) -> Part | None:
        """Where the rows are, with slots in the shape of `records`, if all are on the shelf."""
        slots = self.shelf.slots[records]
        if slots.min() < 0:
            return None
        keep_for_current_stream(self.shelf.rows)
        return Part(self.shelf.rows, upload(slots, self.device))

    def request(self, records: Ints) -> list[Chunk]:
        """Starts on the missing rows. Dropping the chunks withdraws the request."""
        if self._mapped:
            records = records[~self._mapped.holds(records)]
        return self._request(records)

    def assemble(
        self, records: Ints, chunks: list[Chunk], assemble: Callable[[list[Part]], torch.Tensor]
    ) -> torch.Tensor:
        """Waits for a request, and calls `assemble` while its rows are safe to read."""
        self.wait(records, chunks)
        parts, missing = self._find(records, chunks)
        if len(missing) and self._mapped and self.source.disk:
            self.source.disk.mark_used()
            with self._mapped.pinned() as mapped:
                if mapped and (slots := mapped[1][records[missing]]).min() >= 0:
                    return assemble([*parts, self._part(mapped[0], slots, missing)])
        if len(missing):  # The disk cache has changed since the request.
            chunks = chunks + self._request(records[missing])
            self.wait(records, chunks)
            parts, missing = self._find(records, chunks)
        assert not len(missing)
        return assemble(parts)

    def wait(self, records: Ints, chunks: Sequence[Chunk]) -> None:
        """Completes a request. Raises for the first of these records that cannot be read."""
        for wait in (False, True):
            for chunk in chunks:
                chunk.complete(wait=wait)
        for topic, notice in self._notices.copy().items():
            if notice:
                self._notices[topic] = None
                warn(notice)
        for chunk in chunks:
            for record, message in chunk.errors.items():
                if record in records:
                    raise ImageError(message, record)

    def _request(self, records: Ints) -> list[Chunk]:
        if not len(records):
            return []
        chunks: dict[Chunk, None] = {}
        with self._lock:
            new = []
            for record in np.unique(records[self.shelf.slots[records] < 0]).tolist():
                if (reference := self._pending.get(record)) and (chunk := reference()):
                    chunks[chunk] = None
                else:
                    new.append(record)
            for fill, size, wanted in self._by_tier(np.array(new, np.int64)):
                for start in range(0, len(wanted), size):
                    chunk = Chunk(wanted[start : start + size], partial(self._fill, fill))
                    chunks[chunk], reference = None, weakref.ref(chunk)
                    self._pending.update(dict.fromkeys(chunk.records.tolist(), reference))
                    self._workers.offer(partial(help_with, reference))
        return list(chunks)

    def _by_tier(self, records: Ints) -> list[tuple[_Fill, int, Ints]]:
        if self.spill is None:
            return [(self.source.fill, self.source.chunk_size, records)]
        spilled = self.spill.slots[records] >= 0
        return [
            (partial(_fill_from, self.spill), _ROWS_PER_UPLOAD, records[spilled]),
            (self.source.fill, self.source.chunk_size, records[~spilled]),
        ]

    def _find(self, records: Ints, chunks: Sequence[Chunk]) -> tuple[list[Part], Ints]:
        """The rows on the shelf and in the chunks, and the places that those leave open."""
        if part := self.locate(records):
            return [part], records[:0]
        slots = self.shelf.slots[records]
        shelved, missing = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        parts = [self._part(self.shelf.rows, slots[shelved], shelved)] if len(shelved) else []
        for held, rows in (chunk.loose for chunk in chunks if chunk.loose):
            matches = records[missing, None] == held
            if (here := matches.any(axis=1)).any():
                parts.append(self._part(rows, matches[here].argmax(axis=1), missing[here]))
                missing = missing[~here]
        return parts, missing

    def _part(self, rows: torch.Tensor, slots: Ints, places: Ints) -> Part:
        keep_for_current_stream(rows)
        return Part(rows, upload(slots, self.device), upload(places, self.device))

    def _fill(self, fill: _Fill, chunk: Chunk) -> None:
        writer = self.shelf.writer
        allocate = self._buffers.lease if self.device.type == "cpu" else writer.empty
        rows = allocate((len(chunk.records), *self.source.row_shape), self.source.dtype)
        with writer.writing():
            filled = fill(chunk.records, rows)
            # A copy of a row that can be read in place would only undo the sharing of its pages.
            first = filled.from_disk if self._mapped and self._mapped.is_usable else 0
            end = first + self.shelf.keep(filled.records[first:], rows[first:])
            if (
                self.spill
                and end < len(filled.records)
                and self.spill.slots[filled.records[end]] < 0
            ):
                self.spill.keep(filled.records[end:], rows[end:])
        chunk.errors = filled.errors
        if end - first < len(filled.records):
            chunk.loose = filled.records, rows
        with self._lock:
            for record in chunk.records.tolist():
                self._pending.pop(record, None)
            for name in ("decoded", "fallbacks", "from_disk", "downloaded"):
                self.counts[name] += getattr(filled, name)
            for topic, notice in filled.notices.items():
                self._notices.setdefault(topic, notice)


def _fill_from(spill: Shelf, records: Ints, out: torch.Tensor) -> Filled:
    host = host_twin(out)
    # As bytes, since NumPy lacks bfloat16. torch would gather on a team of threads.
    kept, gathered = (rows.view(torch.uint8).numpy() for rows in (spill.rows, host))
    kept.take(spill.slots[records], axis=0, out=gathered, mode="clip")
    send_rows(out, host, slice(None))
    return Filled(records)
