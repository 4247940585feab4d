"""One pass over an epoch."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Self

from .._errors import ImageError
from .batch import Batch
from .feed import Feed, Order
from .schedule import Schedule
from .state import Position

# Decoding runs ahead of the trainer by whichever is more.
_BATCHES_AHEAD, _IMAGES_AHEAD = 2, 512


class Pass:
    """Reads the position only at its first batch, as trainers may change that after `iter`.

    After an unreadable image, it goes on with the next batch. After any other error, the next call
    tries the same batch again.
    """

    def __init__(self, position: Position, prepare: Callable[[], tuple[Feed, Schedule]]) -> None:
        self._position, self._prepare = position, prepare
        self._ahead: deque[Order] = deque()
        self._is_over = False
        self.restart()

    def restart(self) -> None:
        self._plan: tuple[Feed, Schedule] | None = None
        self._orders: Iterator[Order] | None = None

    def close(self) -> None:
        self._is_over = True
        self._ahead.clear()
        self.restart()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        position, began = self._position, time.perf_counter()
        if self._is_over:
            raise StopIteration
        feed, schedule = self._plan or self._begin()
        if not self._steps:  # A resumed epoch may have only games that `drop_last` leaves out.
            self._finish()
            raise StopIteration
        try:
            batch = self._next_order(feed, schedule).deliver()
        except ImageError:
            self._advance(schedule)
            raise
        except BaseException:
            self._orders = None
            raise
        self._advance(schedule)
        position.batches += 1
        position.wait_seconds += time.perf_counter() - began
        return batch

    def _begin(self) -> tuple[Feed, Schedule]:
        feed, schedule = self._prepare()
        self._plan = feed, replace(schedule, start=self._position.start)
        self._epoch, self._step, self._steps = self._position.epoch, 0, len(self._plan[1])
        images = schedule.batch_size * feed.dealer.images_per_game
        self._depth = 1 + max(_BATCHES_AHEAD, _IMAGES_AHEAD // images)
        return self._plan

    def _next_order(self, feed: Feed, schedule: Schedule) -> Order:
        if self._orders is None:
            self._ahead.clear()
            self._orders = feed.orders(schedule, self._epoch, self._step)
        self._ahead.extend(islice(self._orders, self._depth - len(self._ahead)))
        order = self._ahead.popleft()
        if self._ahead:
            self._ahead[0].begin()
        return order

    def _advance(self, schedule: Schedule) -> None:
        self._step += 1
        if self._step == self._steps:
            self._finish()
        elif self._position.epoch == self._epoch:
            self._position.is_loaded = False
            self._position.games_done = schedule.done_after(self._step - 1)

    def _finish(self) -> None:
        if self._position.epoch == self._epoch:
            self._position.move_to(self._epoch + 1, 0)
        self.close()
