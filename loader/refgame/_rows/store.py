"""Finds the rows that a batch needs, and has the missing ones filled ahead of time."""

import math
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from .._arrays import Bytes, Ints
from .._errors import ImageError, warn
from .._kernels.located import LocatedRows, PassingBlock, RowBlock
from .._runtime.buffers import BufferPool
from .._runtime.locks import Lock
from .._runtime.threads import Backlog, Sweep, stop_if_abandoned
from .._runtime.workers import Workers
from .producers.producer import DeviceRows, Filled, Producer
from .siblings import Siblings, in_whole_scenes
from .task import FillTask, Outcome, help_with
from .tiers.offers import offer, offer_downloads, offer_on_device
from .tiers.tier import Tier

# Dropped rows to remember. With so many, one of them is soon wanted again, which shows a shortage.
_MOST_DROPS_NOTED = 16_384
_MOST_IDLE_BUFFERS = 16
# Chunks that stay on a device only until the host's tiers have had them.
_MOST_DOWNLOADS_DUE = 8
# Chunks that wait for the disk cache, beside one for each helper.
_MOST_WRITES_DUE = 8


class _Write(NamedTuple):
    """New rows, and how many of them the quick tiers have kept."""

    filled: Filled
    rows: Bytes
    kept: int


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
        counts: Counter[str] | None = None,
    ) -> None:
        self.producer = producer
        self.tiers = tiers
        self.counts = Counter[str]() if counts is None else counts
        self._workers = workers
        self._shortage = shortage
        self._chunk_size = producer.chunk_size
        self._pending: dict[int, weakref.ref[FillTask]] = {}
        self._siblings = None if producer.scenes is None else Siblings(producer.scenes)
        self._notices: dict[str, str | None] = {}
        """A warning for each topic, or `None` once it has been given."""
        self._dropped: set[int] = set()
        # Only tasks hold their buffers' pool, so a store that has all of its rows keeps none.
        self._buffers = weakref.ref(BufferPool())
        self._downloads = Backlog(workers, _MOST_DOWNLOADS_DUE)
        self._writes = Backlog(workers, _MOST_WRITES_DUE + self.helpers)
        self._quick_tiers = list(takewhile(lambda tier: not tier.is_durable, tiers))
        """Those that get new rows before any batch does. The others get them as a chore."""
        self._rows_per_check = max((tier.rows_per_check for tier in tiers), default=0)
        self._is_producing = False
        """Whether the last rows came from the producer, as the next then probably will."""
        self._latest_task: weakref.ref[FillTask] | None = None
        self._idle_plans = 0
        self._lock = Lock()

    @property
    def helpers(self) -> int:
        return self._workers.count if self._workers else 0

    def expect(self, records: Ints) -> None:
        """These will be asked for. So while rows can be kept, a scene's are all made at once."""
        if self._siblings:
            self._siblings.expect(records)

    def locate(self, records: Ints, *, steady: bool = False) -> LocatedRows:
        """The rows that are at hand. With `steady`, only those that nobody else can change."""
        addresses = np.zeros(records.shape, np.int64)
        blocks: list[RowBlock] = []
        for tier in self.tiers:
            found = tier.locate(records)
            if not found or (steady and any(block.can_change for block in found.blocks)):
                continue
            is_new = (addresses == 0) & (found.addresses != 0)
            if is_new.any():
                np.copyto(addresses, found.addresses, where=is_new)
                blocks += found.blocks
        return LocatedRows(addresses, blocks)

    def request(self, records: Ints, *, steady: bool = False) -> "Request":
        """Starts on the rows that are not at hand. Dropping the request withdraws it."""
        with self._lock:
            rows = self.locate(records, steady=steady)
            tasks: dict[FillTask, None] = {}  # A set that keeps its order.
            unclaimed = []
            for record in np.unique(records[rows.addresses == 0]).tolist():
                task = self._task_of(record)
                # A finished task stays until the cache has its rows. Its errors may be out of date.
                if task and not (task.outcome and record in task.outcome.errors):
                    tasks[task] = None
                else:
                    unclaimed.append(record)
            started = self._start_tasks(np.array(unclaimed), steady) if unclaimed else []
        return Request(self, records, rows, [*tasks, *started], steady)

    def request_together(self, parts: Sequence[Ints]) -> list["Request"]:
        """One request for each part. They share all of their tasks."""
        if len(parts) == 1:
            return [self.request(parts[0])]
        return self.request(np.concatenate([part.ravel() for part in parts])).split(parts)

    def steps_per_request(self, rows: int) -> int:
        """How many steps of so many rows it takes to give each of the producer's groups a call."""
        groups = self.producer.groups
        steps = math.ceil(groups * self.producer.least_chunk_size / rows)
        return max(1, min(groups, steps))

    def should_fill_together(self, records: Ints) -> bool:
        """Whether a batch's two players should share their tasks, when these rows are wanted."""
        return self.producer.shares_calls and not self.locate(records).addresses.all()

    def check_ahead(self, records: Ints) -> Sweep | None:
        """Has idle helpers ready the kept rows of these records, in their order."""
        if not (self._workers and self._should_check()):
            return None
        distinct, first_uses = np.unique(records, return_index=True)
        pieces = self._in_checks(distinct[np.argsort(first_uses)])
        return Sweep((partial(self._check, piece) for piece in pieces), self._workers)

    def load(self, records: Ints) -> Ints:
        """Readies those of the sorted records that some tier has, and gives the others."""
        missing = self._unlocated(records)
        if not (len(missing) and self._rows_per_check):
            return missing
        left = []
        for piece in self._in_checks(missing):
            left.append(piece[self.fill(piece, produce=False).rows.addresses == 0])
        return np.concatenate(left)

    def fill(
        self,
        records: Ints,
        buffers: BufferPool | None = None,
        *,
        produce: bool = True,
        steady: bool = False,
    ) -> Outcome:
        """Gets the rows of these sorted records, in the calling thread."""
        if not steady and self._should_check():
            self._check(records)
            rows = self.locate(records)
            if rows.addresses.all():
                self._chunk_size = max(self._chunk_size, *(tier.chunk_size for tier in self.tiers))
                self._note_done(records)
                return Outcome(rows, {})
        return self._fill_buffer(records, buffers, produce)

    def _fill_buffer(self, records: Ints, buffers: BufferPool | None, produce: bool) -> Outcome:
        buffers = buffers or BufferPool()
        buffer = RowBlock(buffers.lease((len(records), self.producer.row_type.nbytes)))
        results, asked, write = self._ask_in_turn(records, buffer.rows.numpy(), produce)
        made = [(np.concatenate([filled.records for filled in results]), buffer)]
        in_transit = []
        for landed in results[-1].on_device:
            own = asked[landed.places]
            made.append((own, PassingBlock(landed.rows)))
            in_transit.append((own, landed, offer_on_device(self.tiers, own, landed)))

        self._note_results(results)
        task = self._task_of(int(records[0]))
        chore = partial(self._keep, write, in_transit, records, task)
        if in_transit and self.tiers:
            self._downloads.add(chore)
        elif write and len(self._quick_tiers) < len(self.tiers):
            self._writes.add(chore)
        else:
            chore()

        # A row that no tier has kept is read where it was made.
        addresses, blocks = self.locate(records, steady=True)
        for own, block in made:
            places = records.searchsorted(own)
            unkept = np.flatnonzero(addresses[places] == 0)
            if len(unkept):
                addresses[places[unkept]] = block.addresses(unkept)
                blocks = [*blocks, block]

        return Outcome(LocatedRows(addresses, blocks), dict(results[-1].errors))

    def note_idle(self) -> None:
        """Many batches have found all their rows at hand. Twice in a row means decoding is over."""
        self._idle_plans += 1
        if self._idle_plans == 2:
            self.release()

    def release(self) -> None:
        self._downloads.finish()
        self._writes.finish()
        self.producer.release()

    def add_counts(self, counts: Mapping[str, int]) -> None:
        """For work that was done for this store, but outside of `fill`."""
        with self._lock:
            self.counts.update(counts)

    def settle(self, tasks: Sequence[FillTask]) -> None:
        """These tasks are done. If none came after them, the program may be about to end."""
        if self._latest_task and self._latest_task() in tasks:
            self._writes.wait()
        self.give_warnings()

    def give_warnings(self) -> None:
        """Helpers only note what to warn of, so that the warning comes in the user's thread."""
        for topic, notice in self._notices.copy().items():
            if notice:
                self._notices[topic] = None
                warn(notice)

    def _unlocated(self, records: Ints) -> Ints:
        missing: Ints = records[self.locate(records).addresses == 0]
        return missing

    def _should_check(self) -> bool:
        """Rows stay where they lie only if no device has room for a copy."""
        if self._is_producing or not self._rows_per_check:
            return False
        return not any(tier.room(1) for tier in self.tiers if not tier.is_on_host)

    def _in_checks(self, records: Ints) -> list[Ints]:
        size = self._rows_per_check
        return [records[start : start + size] for start in range(0, len(records), size)]

    def _check(self, records: Ints) -> None:
        missing = self._unlocated(records)
        if len(missing) and self._should_check():
            for tier in self.tiers:
                self.add_counts(tier.check(missing))

    def _start_tasks(self, records: Ints, steady: bool) -> list[FillTask]:
        self._idle_plans = 0
        buffers = self._buffers() or BufferPool(_MOST_IDLE_BUFFERS)
        self._buffers = weakref.ref(buffers)
        tasks = []
        for group in self.producer.grouped(self._with_siblings(records)):
            for chunk in self._chunks(group):
                task = FillTask(chunk, partial(self.fill, buffers=buffers, steady=steady))
                tasks.append(task)
                reference = self._latest_task = weakref.ref(task)
                self._pending.update(dict.fromkeys(chunk.tolist(), reference))
                if self._workers:
                    self._workers.offer(partial(help_with, reference, self._writes))
        return tasks

    def _with_siblings(self, records: Ints) -> Ints:
        if not self._siblings or not any(tier.room(1) for tier in self.tiers):
            return records
        missing = self._unlocated(self._siblings.of(records))
        is_free = np.array([not self._task_of(record) for record in missing.tolist()], bool)
        return np.union1d(records, missing[is_free])

    def _chunks(self, numbers: Ints) -> Iterator[Ints]:
        """A task's share each. Rows of one record stay together, unless they fill a whole chunk."""
        record_of = self.producer.record_of
        share = (len(self._pending) + len(numbers)) // (self.helpers + 1)
        size = max(self._chunk_size, min(share, self.producer.most_chunk_size))
        if self.producer.scenes is not None:
            yield from in_whole_scenes(numbers, self.producer.scenes, size)
            return
        start = 0
        while start < len(numbers):
            end = start + size
            if end < len(numbers) and record_of(numbers[start]) != record_of(numbers[end]):
                while record_of(numbers[end - 1]) == record_of(numbers[end]):
                    end -= 1
            yield numbers[start:end]
            start = end

    def _ask_in_turn(
        self, missing: Ints, out: Bytes, produce: bool
    ) -> tuple[list[Filled], Ints, _Write | None]:
        """Asks each tier, and then the producer. What one gives is offered to the quick tiers.

        It gives their answers, the records that the last was asked for, and the producer's rows.
        """
        suppliers: list[Tier | Producer] = list(self.tiers)
        if produce:
            suppliers.append(self.producer)
        results = []
        write = None
        for depth, supplier in enumerate(suppliers):
            asked = missing
            filled = supplier.fill(asked, out)
            results.append(filled)
            count = len(filled.records)
            if count:
                kept = offer(self._quick_tiers[:depth], filled, out[:count])
                if supplier is self.producer:
                    write = _Write(filled, out[:count], kept)
                if count == len(missing):
                    break
                out = out[count:]
                missing = np.setdiff1d(missing, filled.records, assume_unique=True)
        # The next rows will probably come from where these did.
        self._chunk_size = max(supplier.chunk_size, self.producer.chunk_size)
        self._is_producing = supplier is self.producer
        return results, asked, write

    def _keep(
        self,
        write: _Write | None,
        in_transit: list[tuple[Ints, DeviceRows, int]],
        records: Ints,
        task: FillTask | None,
    ) -> None:
        """Serves the slow tiers. Until then, holding the task lets requests find its rows."""
        if write:
            kept = offer(self.tiers[len(self._quick_tiers) :], *write)
            if kept < len(write.rows):
                self._note_dropped(write.filled.records[kept:])
        for own, landed, kept in in_transit:
            kept = offer_downloads(self.tiers, own, landed, kept)
            if kept < len(own):
                self._note_dropped(own[kept:])
        self._note_done(records)

    def _task_of(self, record: int) -> FillTask | None:
        reference = self._pending.get(record)
        return reference() if reference else None

    def _note_done(self, records: Ints) -> None:
        with self._lock:
            for record in records.tolist():
                self._pending.pop(record, None)
            for tier in self.tiers:
                if tier.problem:
                    self._notices.setdefault(tier.problem, tier.problem)

    def _note_results(self, results: list[Filled]) -> None:
        with self._lock:
            for filled in results:
                self.counts.update(filled.counts)
                for topic, notice in filled.notices.items():
                    self._notices.setdefault(topic, notice)

    def _note_dropped(self, records: Ints) -> None:
        # A sound disk cache also passes rows over: while it is busy, or their files are brand new.
        has_sound_cache = any(tier.is_durable and not tier.problem for tier in self.tiers)
        if has_sound_cache or not self._shortage:
            return
        with self._lock:
            if not self._dropped.isdisjoint(records.tolist()):
                self._notices.setdefault("shortage", self._shortage)
            elif len(self._dropped) < _MOST_DROPS_NOTED:
                self._dropped.update(records.tolist())


class Request:
    """The rows of some records, of which some may still be on their way."""

    def __init__(
        self, store: Store, records: Ints, rows: LocatedRows, tasks: list[FillTask], steady: bool
    ) -> None:
        self._store = store
        self._records = records
        self._rows = rows
        self._tasks = tasks
        self._steady = steady

    @property
    def is_ready(self) -> bool:
        return all(task.outcome and not task.outcome.errors for task in self._tasks)

    def split(self, parts: Sequence[Ints]) -> list["Request"]:
        """Into requests for these parts, which are its records in their order."""
        ends = np.cumsum([part.size for part in parts[:-1]])
        requests = []
        for part, addresses in zip(parts, np.split(self._rows.addresses, ends), strict=True):
            rows = LocatedRows(addresses.reshape(part.shape), self._rows.blocks)
            requests.append(Request(self._store, part, rows, self._tasks, self._steady))
        return requests

    def wait(self) -> LocatedRows:
        """Does what no helper has begun, and waits for the rest. Raises for a bad image."""
        if not self._tasks:
            return self._rows
        for task in self._tasks:
            stop_if_abandoned()
            task.try_now()
        outcomes = [task.wait() for task in self._tasks]
        self._store.settle(self._tasks)

        addresses = self._addresses_with(outcomes)
        bad = self._records[addresses == 0]
        if len(bad):
            record = int(bad.min())
            message = next(one.errors[record] for one in outcomes if record in one.errors)
            raise ImageError(message, self._store.producer.record_of(record))
        blocks = {block for outcome in outcomes for block in outcome.rows.blocks}
        blocks.update(self._rows.blocks)
        # A kernel guards one block. There are more if the cache's file has changed between tasks.
        if sum(block.can_change for block in blocks) > (0 if self._steady else 1):
            return self._store.request(self._records, steady=True).wait()
        return LocatedRows(addresses, list(blocks))

    def _addresses_with(self, outcomes: list[Outcome]) -> Ints:
        """The addresses that were at hand, and in the gaps those that the tasks have found."""
        filled = np.concatenate([task.records for task in self._tasks])
        found = np.concatenate([outcome.rows.addresses for outcome in outcomes])
        addresses = self._rows.addresses.copy()
        is_missing = addresses == 0
        order = np.argsort(filled)
        places = order[filled.searchsorted(self._records[is_missing], sorter=order)]
        addresses[is_missing] = found[places]
        return addresses
