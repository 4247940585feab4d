"""A loader's games as a map-style data set, whose `__getitems__` writes a whole batch."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from .._errors import OptionError
from .._loader.batch import Batch
from .._loader.epoch import EpochIterator
from .._loader.loader import GameLoader
from .._loader.position import Position
from .._loader.schedule import Schedule, Steps


class Games(Dataset[Batch]):
    """Index `epoch * span + number` is a game of any epoch, so plain indices are those of epoch 0.

    Numbers past an epoch's end are padding: its first games again, with `info["valid"]` false.
    """

    def __init__(self, loader: GameLoader) -> None:
        self.loader = loader
        self.shards: int | None = None
        """Among how many a trainer deals out the batches, if not among the loader's ranks."""
        self.next_index: int | None = None
        """Where the batch begins that is on its way."""
        self._count_lags = False

    def __len__(self) -> int:
        return self.loader.games

    @property
    def schedule(self) -> Schedule:
        """The steps that are left of the epoch, for the first shard."""
        shards = self.shards or self.loader.world_size
        schedule = self.loader._make_schedule(0, shards)
        return replace(schedule, start=self.loader._position.start, fills_last_step=shards > 1)

    @property
    def span(self) -> int:
        return len(self) + self.schedule.stride

    @property
    def total_dataset_length(self) -> int:
        """Accelerate works out from this how much of a resumed pass's last step is padding."""
        return len(self) - self.loader._position.start

    def set_epoch(self, epoch: int) -> None:
        """Takes a trainer's count of epochs. Fabric's starts from 0 again after a resume.

        So a count that has lagged behind a chosen epoch only ever moves the loader forward.
        """
        if epoch < 0:  # From `prepare_loader`, which leaves the counting to the loader.
            return
        position = self.loader._position
        if position.is_chosen and not position.steps_taken and epoch < position.epoch:
            self._count_lags = True
        if not self._count_lags or epoch > position.epoch or position.was_saved_at_end_of(epoch):
            position.set_epoch(epoch)

    def __getitem__(self, index: int) -> Batch:
        raise OptionError("games come in batches: give the DataLoader a batch_size")

    def __getitems__(self, indices: Sequence[int]) -> Batch:
        if get_worker_info():
            raise OptionError(
                "a GameLoader takes no worker processes, as it has threads of its own: set their "
                "number with Catalog.open(threads=...)"
            )
        began = time.perf_counter()
        epoch, first = divmod(indices[0], self.span)
        # Only `as_dataloader`'s own batches are ranges, and only those tell what comes next.
        is_own = isinstance(indices, range) and len(indices) == self.loader.batch_size
        if is_own and first < len(self):
            batch = self._reading_ahead(indices[0])
        else:
            batch = self._alone(epoch, np.array(indices) - epoch * self.span)
        self.loader._position.batches += 1
        self.loader._position.wait_seconds += time.perf_counter() - began
        return batch

    def _reading_ahead(self, index: int) -> Batch:
        if index != self.next_index:
            epoch, first = divmod(index, self.span)
            parts = self.loader._planner, replace(self.schedule, drop_last=False)
            self._ahead = EpochIterator(Position(len(self), epoch, first), lambda: parts)
            self.loader._passes.add(self._ahead)
        self.next_index = index + self.schedule.stride
        return next(self._ahead)

    def _alone(self, epoch: int, numbers: np.ndarray) -> Batch:
        pool = self.loader._dealer.games_per_pool
        if pool and (numbers[0] % pool or not np.array_equal(numbers - numbers[0], range(pool))):
            raise OptionError(f"these games come in pools of {pool}, which a sampler must not part")
        if self.loader._dealer.is_pool and len(numbers) == 1:  # That would be no choice.
            numbers = np.append(numbers, len(self))
        steps = Steps(numbers[None] % len(self), numbers[None] < len(self))
        return self.loader._planner.batch_of(epoch, steps)
