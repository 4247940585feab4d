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
_BATCHES_AHEAD, _IMAGES_AHEAD = 2, 512
_IMAGES_AHEAD_PER_HELPER = 64
_SECONDS_OF_A_REAL_STEP = 1e-3


class EpochIterator:
    """Delivers an epoch's batches, and counts each in the loader's position.

    It reads the position only at its first batch, as trainers may change that after `iter`. After
    an unreadable image, it goes on with the next batch. After any other error, or Ctrl-C at any
    point, the next call tries the same batch again.
    """

    def __init__(self, position: Position, prepare: Callable[[], tuple[Planner, Schedule]]) -> None:
        self._position, self._prepare = position, prepare
        self._pass: _Pass | None = None
        self._step, self._is_over, self._left_at = 0, False, time.perf_counter()

    def close(self) -> None:
        self._is_over, self._pass = True, None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        began, position, before = time.perf_counter(), self._position, None
        try:
            current, outcome = self._fetch(began - self._left_at > _SECONDS_OF_A_REAL_STEP)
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
            if interrupted := self._pass:
                interrupted.drop_ahead()
            let_go_of_all()
            raise
        try:
            raise outcome or StopIteration
        finally:
            del outcome  # Its traceback holds this frame, and such a cycle would keep buffers.

    def _fetch(self, has_time: bool) -> tuple["_Pass | None", Batch | ImageError | None]:
        while not self._is_over:
            if not (current := self._pass) or current.loads != self._position.loads:
                current = _Pass(self._position, *self._prepare())
                self._pass, self._step = current, 0
            try:
                # A resumed epoch may have only games that `drop_last` leaves out.
                batch = current.batch(self._step, has_time) if current.steps else None
            except ImageError as error:
                return current, error
            if current.loads == self._position.loads:  # A signal handler may have loaded a state.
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
        self.loads, self.epoch, start = self.began.loads, self.began.epoch, self.began.start
        self._planner, self.schedule = planner, replace(schedule, start=start)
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
        if self._ready_for != (step, process := os.getpid()):
            self.drop_ahead()
            self._pending = self._planner.batches(self.schedule, self.epoch, step)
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
