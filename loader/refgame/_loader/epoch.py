"""One pass over an epoch."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Self

from .._errors import ImageError
from .._runtime.locks import let_go_of_all
from .batch import Batch
from .planner import PendingBatch, Planner
from .position import Position
from .schedule import Schedule

# Decoding runs ahead of the trainer by whichever is most.
_BATCHES_AHEAD = 2
_IMAGES_AHEAD = 512
_IMAGES_AHEAD_PER_HELPER = 64
_SECONDS_OF_A_REAL_STEP = 1e-3


class EpochIterator:
    """Delivers an epoch's batches, and counts each in the loader's position.

    It reads the position only at its first batch, as trainers may change that after `iter`. After
    an unreadable image, it goes on with the next batch. After any other error, or Ctrl-C at any
    point, the next call tries the same batch again.
    """

    def __init__(self, position: Position, prepare: Callable[[], tuple[Planner, Schedule]]) -> None:
        self._position = position
        self._prepare = prepare
        self._pass: _Pass | None = None
        self._step = 0
        self._is_over = False
        self._left_at = time.perf_counter()

    def close(self) -> None:
        self._is_over = True
        self._pass = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        began = time.perf_counter()
        position = self._position
        before = None
        has_time = began - self._left_at > _SECONDS_OF_A_REAL_STEP
        try:
            current, outcome = self._fetch(has_time)
            before = vars(self).copy(), vars(position).copy()
            if current:
                self._count(current)
            if isinstance(outcome, Batch):
                position.batches += 1
                self._left_at = time.perf_counter()
                position.wait_seconds += self._left_at - began
                return outcome
        except BaseException:
            if before:  # The trainer has not received the batch, so it does not count.
                vars(self).update(before[0])
                vars(position).update(before[1])
            interrupted = self._pass
            if interrupted:
                interrupted.drop_ahead()
            let_go_of_all()
            raise
        try:
            raise outcome or StopIteration
        finally:
            del outcome  # Its traceback holds this frame, and such a cycle would keep buffers.

    def _fetch(self, has_time: bool) -> tuple["_Pass | None", Batch | ImageError | None]:
        """The pass and its next batch, without counting it. Both are `None` once it is over."""
        while not self._is_over:
            current = self._pass
            if not current or current.began.loads != self._position.loads:
                current = _Pass(self._position, *self._prepare())
                self._step = 0  # First, as Ctrl-C must not leave the new pass at the old step.
                self._pass = current
            try:
                # A resumed epoch may have only games that `drop_last` leaves out.
                batch = current.batch(self._step, has_time) if current.steps else None
            except ImageError as error:
                return current, error
            # A signal handler may have loaded a state meanwhile.
            if current.began.loads == self._position.loads:
                return current, batch
        return None, None

    def _count(self, current: "_Pass") -> None:
        self._step += 1
        is_last = self._step >= current.steps
        games_done = current.schedule.done_after(self._step - 1)
        self._position.advance(current.began, self._step, games_done, is_last)
        if is_last:
            self.close()


class _Pass:
    """The steps from a position to its epoch's end, with the next few batches on their way."""

    def __init__(self, position: Position, planner: Planner, schedule: Schedule) -> None:
        position.begin_pass(schedule.world_size)
        self.began = replace(position)
        self._planner = planner
        self.schedule = replace(schedule, start=self.began.start)
        self.steps = len(self.schedule)
        images = schedule.batch_size * planner.dealer.images_per_game
        helpers = max(gatherer.store.helpers for gatherer in planner.gatherers)
        ahead = max(_IMAGES_AHEAD, helpers * _IMAGES_AHEAD_PER_HELPER)
        self._depth = 1 + max(_BATCHES_AHEAD, ahead // images)
        self.drop_ahead()

    def drop_ahead(self) -> None:
        self._ahead: deque[PendingBatch] = deque()
        self._pending: Iterator[PendingBatch] = iter(())
        self._ready_for: tuple[int, int] | None = None
        """The step, and the process: a child lacks the threads that began its parent's batches."""

    def batch(self, step: int, has_time: bool) -> Batch:
        process = os.getpid()
        if self._ready_for != (step, process):
            self.drop_ahead()
            self._pending = self._planner.batches(self.schedule, self.began.epoch, step)
        self._ready_for = None
        depth = self._depth
        if step == 0 and self._planner.dealer.is_searching:
            depth = 1  # The first batch should not wait for the searches of later ones.
        self._ahead.extend(islice(self._pending, depth - len(self._ahead)))
        pending = self._ahead.popleft()
        following = self._ahead[0] if self._ahead else None
        self._ready_for = step + 1, process
        if following and not has_time:  # Helpers then go from one batch to the next with no gap.
            following.start(has_time)
        batch = pending.result()
        if following and has_time:  # Last, or they would take the GIL while the trainer waits.
            following.start(has_time)
        return batch
