"""A `GameLoader` as a `torch.utils.data.DataLoader`, for trainers that accept nothing else.

Iterating it iterates the `GameLoader`, with no workers and no collation. Its `sampler`,
`batch_sampler` and `dataset` are there for trainers that take a `DataLoader` apart.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from .._errors import OptionError, warn
from .._loader.batch import Batch
from .._loader.loader import GameLoader
from .._options import instance_of
from ._accelerate import accelerated_pass, require_support

_NO_WORKERS = (
    "as_dataloader takes no worker processes, each of which would play the same games. The loader "
    "has threads of its own: set their number with Catalog.open(threads=...)"
)
_NOT_IN_PARTS = (
    "the parts of as_dataloader cannot go into another DataLoader: it is batched, and shared out "
    "among the ranks, already. Pass it on whole, and call skip_first_batches after prepare"
)


def as_dataloader(loader: GameLoader) -> "GameDataLoader":
    """The loader as a real `DataLoader`, which Fabric and Accelerate can set up and checkpoint.

    The two share one position, so `loader.epoch` and `loader.set_epoch` go on working.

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

    use_stateful_dataloader = True
    """Makes Accelerate's `save_state` and `load_state` include it."""

    def __init__(self, loader: GameLoader, **rebuilt_with: Any) -> None:
        # To predict, Lightning builds a copy with all of a DataLoader's arguments.
        if rebuilt_with.get("num_workers"):
            raise OptionError(_NO_WORKERS)
        super().__init__(
            _Games(loader),
            loader.batch_size,
            sampler=_RankSampler(loader),
            collate_fn=_as_it_is,
            drop_last=loader.drop_last,
            # A DataLoader that is made of these parts would draw from torch's global generator.
            generator=torch.Generator(),
        )
        self.loader = loader
        self._begin_pass: Callable[[], Iterator[Batch]] = loader.__iter__
        self._was_measured = False
        self._is_prepared = False
        vars(self)["batch_sampler"] = _Steps(self)  # DataLoader forbids assigning to it.

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if self.num_workers:
            raise OptionError(_NO_WORKERS)
        return self._begin_pass()

    def __len__(self) -> int:
        self._was_measured = True
        return len(self.loader)

    def __reduce__(self) -> tuple[object, ...]:
        return GameDataLoader, (self.loader,)  # An accelerator belongs to its process.

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)  # type: ignore[attr-defined]

    def state_dict(self) -> dict[str, int | str]:
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Asking this is all that `Accelerator.prepare` does with a loader that says yes."""
        call = _calling_method("Accelerator")
        if call and "data_loader" in call.f_locals:
            self._prepare(call.f_locals["self"], call.f_locals.get("device_placement"))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """Accelerate marks all that it has prepared."""

    def _prepare(self, accelerator: Any, is_moved: bool | None) -> None:
        require_support(accelerator, self.loader)
        if self._was_measured and not self._is_prepared and accelerator.num_processes > 1:
            warn(
                "len(dataloader) was taken before prepare, but counts one rank's batches already. "
                "A prepared scheduler takes one step for each rank, so its length must be "
                "multiplied by accelerator.num_processes. Use len(loader) to avoid this warning"
            )
        is_moved = accelerator.device_placement if is_moved is None else is_moved
        self._begin_pass = partial(accelerated_pass, accelerator, self.loader, is_moved)
        self._is_prepared = True


class _RankSampler(DistributedSampler[int]):
    """This rank's game numbers. Its base class tells Lightning and Fabric not to shard again."""

    def __init__(self, loader: GameLoader) -> None:
        self._loader = loader

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self._loader.world_size

    @property
    def rank(self) -> int:  # type: ignore[override]
        return self._loader.rank

    def __iter__(self) -> Iterator[int]:
        schedule = self._loader._schedule
        for step in range(len(schedule)):
            yield from schedule.steps(step, 1).numbers[0].tolist()

    def __len__(self) -> int:
        schedule = self._loader._schedule
        last = len(schedule) - 1
        return last * schedule.batch_size + schedule.steps(last, 1).numbers.size

    def set_epoch(self, epoch: int) -> None:
        # Fabric passes its own count of passes, which starts from 0 again after a resume.
        if not _calling_method("_FabricDataLoader"):
            self._loader.set_epoch(epoch)


class _Games(Dataset[Any]):
    """Has an epoch's length, and gives whole batches for the tickets of `_Steps`."""

    def __init__(self, loader: GameLoader) -> None:
        self._games = loader.games

    def __len__(self) -> int:
        return self._games

    def __getitem__(self, index: object) -> Any:
        raise OptionError(_NOT_IN_PARTS)

    def __getitems__(self, tickets: Sequence[object]) -> Batch:
        if torch.utils.data.get_worker_info():
            raise OptionError(_NO_WORKERS)
        ticket = tickets[0]
        if not isinstance(ticket, _Ticket):
            raise OptionError(_NOT_IN_PARTS)
        return ticket.fetch(ticket.step)


@dataclass(frozen=True)
class _Ticket:
    step: int
    fetch: Callable[[int], Batch]

    def __reduce__(self) -> tuple[object, ...]:
        # A worker must receive something in order to refuse it. A failed pickle would hang it.
        return int, (self.step,)


class _Steps:
    """A ticket for each step of a pass, for Accelerate's `skip_first_batches`.

    That makes a plain `DataLoader` which throws the first tickets away. So the first one that is
    used tells where the pass begins, and no skipped batch is ever made.
    """

    def __init__(self, dataloader: GameDataLoader) -> None:
        self._dataloader = dataloader
        self._loader = dataloader.loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[_Ticket]]:
        if _calling_method("DataLoaderShard", "DataLoaderDispatcher"):
            raise OptionError(_NOT_IN_PARTS)
        batches: Iterator[Batch] | None = None
        step = 0
        expected = 0
        end = len(self) if self._steps_left() else 0

        def fetch(asked: int) -> Batch:
            nonlocal batches, end, expected
            if batches is None:
                self._skip(asked)
                self._loader._position.begin_pass(self._loader.world_size)
                batches = iter(self._dataloader)
                end = asked + self._steps_left()
            elif asked != expected:
                raise OptionError(_NOT_IN_PARTS)
            expected = asked + 1
            return next(batches)

        try:
            while step < end:
                yield [_Ticket(step, fetch)]
                step += 1
        finally:
            batches = None  # Dropping the iterator closes it, which tells Accelerate of the end.

    def _steps_left(self) -> int:
        return len(replace(self._loader._schedule, start=self._loader._position.start))

    def _skip(self, steps: int) -> None:
        loader = self._loader
        position = loader._position
        games = steps * loader._schedule.stride
        if games:  # Skipping means to go on with an epoch, even if its last pass was left early.
            loader.set_epoch(loader.epoch)
        if games in (0, position.start):
            return
        if position.start or position.is_loaded:
            warn(
                f"skip_first_batches asks for game {games} of the epoch, but the loaded state is "
                f"at game {position.start}. The pass goes on from the state, which needs no skip"
            )
        else:
            loader.load_state_dict(loader.state_dict() | {"games_done": games})


def _as_it_is(batch: Any) -> Any:
    return batch


def _calling_method(*class_names: str) -> FrameType | None:
    """The nearest call on this thread's stack to a method of one of these classes.

    It tells which trainer is calling, where the call itself does not say.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_qualname.partition(".")[0] not in class_names:
        frame = frame.f_back
    return frame
