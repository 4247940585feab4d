"""Finds the rows that a batch needs, and has the missing ones filled ahead of time."""

import math
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from .._arrays import Bytes, Ints
from .._errors import ImageError, warn
from .._kernels.located import LocatedRows, RowBlock
from .._runtime.buffers import BufferPool
from .._runtime.locks import Lock
from .._runtime.threads import stop_if_abandoned
from .._runtime.workers import Workers
from .producers.producer import Filled, Producer
from .task import FillTask, Outcome, help_with
from .tiers.tier import Tier

# Enough that one of them soon comes again, whichever part of the data is in use.
_MOST_DROPS_NOTED = 16_384


class Store:
    """One producer's rows, each from the first of `tiers` that has it.

    A row that none has is made on a helper thread and offered to the tiers. If they are full, it
    lives only as long as the requests for it. Without `workers`, whoever waits for it makes it.
    `shortage` is what to warn of when such a row has to be made again.
    """

    def __init__(
        self,
        producer: Producer,
        tiers: Sequence[Tier],
        workers: Workers | None,
        shortage: str | None = None,
    ) -> None:
        self.producer, self.tiers, self._workers = producer, tiers, workers
        self.counts: Counter[str] = Counter()
        self._chunk_size = producer.chunk_size
        self._pending: dict[int, weakref.ref[FillTask]] = {}
        self._notices: dict[str, str | None] = {}
        self._shortage, self._dropped = shortage, set[int]()
        # Only tasks hold their buffers' pool, so a store that has all of its rows keeps none.
        self._buffers = weakref.ref(BufferPool())
        self._lock = Lock()

    def locate(self, records: Ints, *, steady: bool = False) -> LocatedRows:
        """The rows that are at hand. With `steady`, only those that nobody else can change."""
        addresses, blocks = np.zeros(records.shape, np.int64), list[RowBlock]()
        for tier in self.tiers:
            found = tier.locate(records)
            if not found or (steady and any(block.can_change for block in found.blocks)):
                continue
            if (new := (addresses == 0) & (found.addresses != 0)).any():
                np.copyto(addresses, found.addresses, where=new)
                blocks += found.blocks
        return LocatedRows(addresses, blocks)

    def request(self, records: Ints, *, steady: bool = False) -> "Request":
        """Starts on the rows that are not at hand. Dropping the request withdraws it."""
        tasks: dict[FillTask, None] = {}
        with self._lock:
            rows, new = self.locate(records, steady=steady), []
            for record in np.unique(records[rows.addresses == 0]).tolist():
                if (reference := self._pending.get(record)) and (task := reference()):
                    tasks[task] = None
                else:
                    new.append(record)
            buffers = self._buffers() or BufferPool(most_idle=16)
            self._buffers = weakref.ref(buffers)
            groups = self.producer.grouped(np.array(new)) if new else []
            for chunk in (chunk for group in groups for chunk in self._chunks(group)):
                task = FillTask(chunk, partial(self.fill, buffers=buffers))
                tasks[task], reference = None, weakref.ref(task)
                self._pending.update(dict.fromkeys(chunk.tolist(), reference))
                if self._workers:
                    self._workers.offer(partial(help_with, reference))
        return Request(self, records, rows, list(tasks))

    def steps_per_request(self, rows: int) -> int:
        """How many steps of so many rows it takes to give each of the producer's groups a call."""
        groups = self.producer.groups
        return max(1, min(groups, math.ceil(groups * self.producer.least_chunk_size / rows)))

    def should_fill_together(self, records: Ints) -> bool:
        """Whether a batch's two players should share their tasks, when these rows are wanted."""
        return self.producer.shares_calls and not self.locate(records).addresses.all()

    def request_together(self, parts: Sequence[Ints]) -> list["Request"]:
        """One request for each part. They share all of their tasks."""
        return self.request(np.concatenate([part.ravel() for part in parts])).split(parts)

    def _chunks(self, numbers: Ints) -> Iterator[Ints]:
        """A task's share each. Rows of one record stay together, unless they fill a whole chunk."""
        start, size, record_of = 0, self._chunk_size, self.producer.record_of
        while start < len(numbers):
            end = start + size
            if end < len(numbers) and record_of(numbers[start]) != record_of(numbers[end]):
                while record_of(numbers[end - 1]) == record_of(numbers[end]):
                    end -= 1
            yield numbers[start:end]
            start = end

    def give_warnings(self) -> None:
        """Helpers only note what to warn of, so that the warning comes in the user's thread."""
        for topic, notice in self._notices.copy().items():
            if notice:
                self._notices[topic] = None
                warn(notice)

    def load(self, records: Ints) -> Ints:
        """Readies those of the sorted records that some tier has, and gives the others."""
        missing: Ints = records[self.locate(records).addresses == 0]
        if len(missing) and self.tiers:
            missing = missing[self.fill(missing, produce=False).rows.addresses == 0]
        return missing

    def fill(
        self, records: Ints, buffers: BufferPool | None = None, *, produce: bool = True
    ) -> Outcome:
        """Asks each tier in turn for these sorted records' rows, and then the producer."""
        buffers = buffers or BufferPool()
        block = RowBlock(buffers.lease((len(records), self.producer.row_type.nbytes)))
        out, missing, steps = block.rows.numpy(), records, list[Filled]()
        for depth, supplier in enumerate[Tier | Producer](
            [*self.tiers, *[self.producer] * produce]
        ):
            steps.append(filled := supplier.fill(missing, out))
            if count := len(filled.records):
                kept = _offer(self.tiers[:depth], filled, out[:count])
                if supplier is self.producer and kept < count:
                    self._note_dropped(filled.records[kept:])
                out, missing = out[count:], np.setdiff1d(missing, filled.records, True)
            if not len(missing):
                break
        self._chunk_size = max(supplier.chunk_size, self.producer.chunk_size)

        addresses, blocks = self.locate(records, steady=True)
        places = records.searchsorted(np.concatenate([filled.records for filled in steps]))
        if len(slots := np.flatnonzero(addresses[places] == 0)):
            addresses[places[slots]], blocks = block.addresses(slots), [*blocks, block]
        with self._lock:
            for record in records.tolist():
                self._pending.pop(record, None)
            for filled in steps:
                self.counts.update(filled.counts)
            problems = [(tier.problem, tier.problem) for tier in self.tiers if tier.problem]
            for topic, notice in [*problems, *filled.notices.items()]:
                self._notices.setdefault(topic, notice)
        return Outcome(LocatedRows(addresses, blocks), dict(steps[-1].errors))

    def _note_dropped(self, records: Ints) -> None:
        # A sound disk cache also passes rows over: while it is busy, or their files are brand new.
        if not self._shortage or any(t.is_durable and not t.problem for t in self.tiers):
            return
        with self._lock:
            if not self._dropped.isdisjoint(records.tolist()):
                self._notices.setdefault("shortage", self._shortage)
            elif len(self._dropped) < _MOST_DROPS_NOTED:
                self._dropped.update(records.tolist())


def _offer(tiers: Sequence[Tier], filled: Filled, rows: Bytes) -> int:
    kept = 0
    for tier in tiers:
        if tier.is_durable:
            kept = max(kept, tier.offer(filled.records, rows))
        elif not (filled.is_shared and tier.is_on_host):
            kept += tier.offer(filled.records[kept:], rows[kept:])
    return kept


class Request:
    """The rows of some records, of which some may still be on their way."""

    def __init__(
        self, store: Store, records: Ints, rows: LocatedRows, tasks: list[FillTask]
    ) -> None:
        self._store, self._records, self._rows, self._tasks = store, records, rows, tasks

    @property
    def is_ready(self) -> bool:
        return all(task.outcome and not task.outcome.errors for task in self._tasks)

    def split(self, parts: Sequence[Ints]) -> list["Request"]:
        """Into requests for these parts, which are its records in their order."""
        pieces = np.split(self._rows.addresses, np.cumsum([part.size for part in parts[:-1]]))
        return [
            Request(
                self._store,
                part,
                self._rows._replace(addresses=piece.reshape(part.shape)),
                self._tasks,
            )
            for part, piece in zip(parts, pieces, strict=True)
        ]

    def wait(self) -> LocatedRows:
        """Does what no helper has begun, and waits for the rest. Raises for a bad image."""
        if not self._tasks:
            return self._rows
        for task in self._tasks:
            stop_if_abandoned()
            task.complete(wait=False)
        outcomes = [outcome for task in self._tasks if (outcome := task.complete(wait=True))]
        self._store.give_warnings()

        filled = np.concatenate([task.records for task in self._tasks])
        found = np.concatenate([outcome.rows.addresses for outcome in outcomes])
        addresses, order = self._rows.addresses.copy(), np.argsort(filled)
        missing = addresses == 0
        addresses[missing] = found[order[filled.searchsorted(self._records[missing], sorter=order)]]
        if len(bad := self._records[addresses == 0]):
            record = int(bad.min())
            message = next(o.errors[record] for o in outcomes if record in o.errors)
            raise ImageError(message, self._store.producer.record_of(record))
        blocks = {block for outcome in outcomes for block in outcome.rows.blocks}
        return LocatedRows(addresses, list(blocks.union(self._rows.blocks)))
