"""A `GameLoader` as a `torch.utils.data.DataLoader`, for trainers that accept nothing else.

Lightning and Fabric iterate it, which iterates the loader. Accelerate makes its own `DataLoader` of
the `dataset` and the `batch_sampler`, which it shards and skips.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from .._errors import OptionError, warn
from .._loader.batch import Batch
from .._loader.loader import GameLoader
from .._options import instance_of
from ._games import Games


def as_dataloader(loader: GameLoader) -> "GameDataLoader":
    """The loader as a real `DataLoader`. The two share one position.

    Example:
        from refgame import adapters

        loader = rg.GameLoader(rg.Catalog.open("refgame-demo/data"), rg.Game(4), 32)
        dataloader = adapters.as_dataloader(loader)
        assert isinstance(dataloader, torch.utils.data.DataLoader)
    """
    instance_of("loader", loader, GameLoader)
    return GameDataLoader(loader)


class GameDataLoader(DataLoader[Any]):
    """Yields the `Batch`es of `self.loader`, and has its `set_epoch` and its state."""

    def __init__(self, loader: GameLoader, **rebuilt_with: Any) -> None:
        self.loader = loader
        games = Games(loader)
        # Lightning builds copies with a DataLoader's arguments. To overfit, it brings a sampler.
        batches = rebuilt_with.get("batch_sampler")
        sampler = batches.sampler if batches is not None else rebuilt_with.get("sampler")
        super().__init__(
            games,
            loader.batch_size,
            sampler=sampler or _RankSampler(games),
            collate_fn=_as_it_is,
            drop_last=loader.drop_last,
            # A DataLoader that is made of these parts would draw from torch's global generator.
            generator=torch.Generator(),
        )
        if isinstance(self.sampler, _RankSampler):
            batches = _AllRanksBatches(self.sampler, loader.batch_size, loader.drop_last)
            vars(self)["batch_sampler"] = batches  # DataLoader forbids assigning to it.

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if isinstance(self.sampler, _RankSampler) and not self.num_workers:
            return iter(self.loader)
        return super().__iter__()

    def __len__(self) -> int:
        return len(self.loader) if isinstance(self.sampler, _RankSampler) else super().__len__()

    def __reduce__(self) -> tuple[object, ...]:
        return GameDataLoader, (self.loader,)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, int | str]:
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)


class _RankSampler(DistributedSampler[int]):
    """This rank's games. Its base class tells Lightning and Fabric not to shard again."""

    def __init__(self, games: Games) -> None:
        self.games = games

    def __iter__(self) -> Iterator[int]:
        schedule = self.games.loader._schedule
        first = self.games.loader.epoch * self.games.span
        for step in range(len(schedule)):
            numbers, valid = schedule.steps(step, 1)
            # Padding is numbered past the epoch's end.
            yield from (first + np.where(valid, numbers, numbers + len(self.games)))[0].tolist()

    def __len__(self) -> int:
        schedule = self.games.loader._schedule
        last = len(schedule) - 1
        return last * schedule.batch_size + schedule.steps(last, 1).numbers.size

    def set_epoch(self, epoch: int) -> None:
        self.games.set_epoch(epoch)


class _AllRanksBatches(BatchSampler):
    """The batches that are left of an epoch, for a trainer to deal out among its ranks in turn.

    It pads the last step itself, since a trainer's padding would look like real games.
    """

    sampler: _RankSampler

    def on_pass(self) -> None:
        """`prepare_loader` puts its own in place of this."""
        warn(
            "Accelerate's save_state and load_state leave out this loader's position. In place of "
            "accelerator.prepare(as_dataloader(loader)), call "
            "refgame.adapters.prepare_loader(accelerator, loader)"
        )

    def __len__(self) -> int:
        schedule = replace(self.sampler.games.schedule, start=0)
        return len(schedule) * schedule.world_size

    def __iter__(self) -> Iterator[Any]:
        self.on_pass()
        games = self.sampler.games
        games.next_index = None
        position = games.loader._position
        position.begin_pass(games.schedule.world_size)
        began = replace(position)
        schedule = games.schedule
        epoch_start = began.epoch * games.span
        end = epoch_start + (games.span if schedule.fills_last_step else len(games))
        for step in range(len(schedule)):
            start = epoch_start + schedule.start + step * schedule.stride
            for first in range(start, start + schedule.stride, self.batch_size):
                yield range(first, min(first + self.batch_size, end))
            if (began.start or began.is_loaded) and position.batches == began.batches:
                raise OptionError(
                    "the loader goes on from a loaded state, so skip_first_batches would skip "
                    "games that were never played: leave it out"
                )
            # Accelerate fetches one step ahead. So it hands this one over as it asks for the next.
            position.advance(began, step + 1, schedule.done_after(step), step + 1 == len(schedule))
        if not len(schedule):
            position.advance(began, 0, len(games), is_last=True)


def _as_it_is(batch: Any) -> Any:
    return batch
