"""One pass over an epoch."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Self

from .._errors import ImageError
from .batch import Batch
from .planner import PendingBatch, Planner
from .position import Position
from .schedule import Schedule

# Decoding runs ahead of the trainer by whichever is more.
_BATCHES_AHEAD, _IMAGES_AHEAD = 2, 512
_SECONDS_OF_A_REAL_STEP = 1e-3


class EpochIterator:
    """Delivers an epoch's batches, and keeps the next few on their way.

    It reads the position only at its first batch, as trainers may change that after `iter`. After
    an unreadable image, it goes on with the next batch. After any other error, the next call tries
    the same batch again.
    """

    def __init__(self, position: Position, prepare: Callable[[], tuple[Planner, Schedule]]) -> None:
        self._position, self._prepare = position, prepare
        self._ahead: deque[PendingBatch] = deque()
        self._pending: Iterator[PendingBatch] | None = None
        self._loads: int | None = None
        self._is_over, self._left_at = False, time.perf_counter()

    def close(self) -> None:
        self._is_over, self._pending = True, None
        self._ahead.clear()
        vars(self).pop("_planner", None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        began = time.perf_counter()
        if not self._is_over and self._loads != self._position.loads:
            self._begin()
        if self._is_over:
            raise StopIteration
        try:
            batch = self._next_pending(began - self._left_at > _SECONDS_OF_A_REAL_STEP).result()
        except ImageError:
            self._move_to(self._step + 1)
            raise
        except BaseException:
            self._pending = None
            raise
        self._move_to(self._step + 1)
        self._position.batches += 1
        self._left_at = time.perf_counter()
        self._position.wait_seconds += self._left_at - began
        return batch

    def _begin(self) -> None:
        position = self._position
        self._planner, schedule = self._prepare()
        self._schedule = replace(schedule, start=position.start)
        self._epoch, self._step, self._steps = position.epoch, 0, len(self._schedule)
        images = schedule.batch_size * self._planner.dealer.images_per_game
        self._depth = 1 + max(_BATCHES_AHEAD, _IMAGES_AHEAD // images)
        self._pending = None
        if not self._steps:  # A resumed epoch may have only games that `drop_last` leaves out.
            self._move_to(0)
        self._loads = position.loads

    def _next_pending(self, has_time: bool) -> PendingBatch:
        if self._pending is None:
            self._ahead.clear()
            self._pending = self._planner.batches(self._schedule, self._epoch, self._step)
        self._ahead.extend(islice(self._pending, self._depth - len(self._ahead)))
        pending = self._ahead.popleft()
        if self._ahead:
            self._ahead[0].start(has_time)
        return pending

    def _move_to(self, step: int) -> None:
        self._step, is_last = step, step == self._steps
        self._position.advance(self._epoch, self._schedule.done_after(step - 1), is_last)
        if is_last:
            self.close()
