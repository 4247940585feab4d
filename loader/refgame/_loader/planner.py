"""Turns game numbers into batches, for the loader and for the service."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrays import Ints
from .._games.dealer import Dealer, GameDealer
from .._games.lineups import UNSHOWN
from .._kernels.devices.device import HOST, Upload
from .._kernels.kernel import Draws
from .._pixels import Pixels
from .._rows.gatherer import Gatherer, submit_together
from .._rows.pending import Pending
from .._runtime.threads import Ahead
from .._runtime.workers import Workers
from .._table.columns import holds_texts
from .augment_draws import draw_params
from .batch import Batch
from .catalog import Catalog
from .dealt import Dealing, Dealt
from .players import RECEIVER, SENDER, SIDES, crop_seeds
from .schedule import Schedule, Steps

# Dealing and uploading many batches at once spreads their fixed cost. A pass starts with a smaller
# plan, so that its first batch comes soon.
_IMAGES_IN_FIRST_PLAN = 16_384
_IMAGES_PER_PLAN = 32_768
_MOST_STEPS_PER_PLAN = 256
# Where each game takes a search, the trainer would wait for a large plan.
_IMAGES_PER_SEARCHED_PLAN = 2048
# Dealing one batch's games takes half as long as writing its pixels, and dealing many little more.
_IMAGES_PER_KEPT_PLAN = 4096
_MOST_STEPS_PER_KEPT_PLAN = 16
_MOST_KEPT_PLANS = 16
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

KeptPlans = Callable[["Planner", Schedule, int, int, int], "_Plan"]


def kept_plans() -> KeptPlans:
    """A memory of the last few plans, which any number of planners and threads may share."""
    return lru_cache(_MOST_KEPT_PLANS)(Planner._plan)


class Planner(Dealing):
    """All that turns a step into a batch: the games' dealer, and a gatherer for each player.

    With `kept` plans, single batches at neighbouring steps share one deal.
    """

    def __init__(
        self,
        catalog: Catalog,
        dealer: Dealer,
        seed: int,
        gatherers: tuple[Gatherer, Gatherer],
        columns: Sequence[str] = (),
        kept: KeptPlans | None = None,
    ) -> None:
        super().__init__(catalog, dealer, seed, columns)
        self.gatherers = gatherers
        gatherers[SENDER].kernel.share_helpers(gatherers[RECEIVER].kernel)
        self._kept = kept
        # A sampler is the user's code, which may count on running in the user's thread.
        self._helper = Workers(1, "refgame-deal") if isinstance(dealer, GameDealer) else None

    def batch(self, schedule: Schedule, epoch: int, step: int) -> Batch:
        """The batch at one of the schedule's steps. Threads may call this at once."""
        together = self._steps_in(schedule, _IMAGES_PER_KEPT_PLAN, _MOST_STEPS_PER_KEPT_PLAN)
        is_short = schedule.games_in_short_step and step == len(schedule) - 1
        # Large plans would pile up, and a short last step is always planned alone.
        if self._kept and together > 1 and not is_short:
            place = step % together
            plan = self._kept(self, schedule, epoch, step - place, together)
        else:
            place = 0
            plan = self._plan(schedule, epoch, step, 1)
        return next(plan.submit(slice(place, place + 1))).result()

    def batch_of(self, epoch: int, steps: Steps) -> Batch:
        """One batch of any of an epoch's games."""
        return next(_Plan(self, epoch, steps).submit(slice(0, 1))).result()

    def batches(self, schedule: Schedule, epoch: int, step: int) -> Iterator["PendingBatch"]:
        """From `step` to the epoch's end. Each one's rows are requested as it is yielded."""
        if self.dealer.is_searching:
            first = 1
            most = self._steps_in(schedule, _IMAGES_PER_SEARCHED_PLAN, _MOST_STEPS_PER_PLAN)
        else:
            first = self._steps_in(schedule, _IMAGES_IN_FIRST_PLAN, _MOST_STEPS_PER_PLAN)
            most = self._steps_in(schedule, _IMAGES_PER_PLAN, _MOST_STEPS_PER_PLAN)
        next_plan: Callable[[], _Plan] = partial(self._plan, schedule, epoch, step, first)
        while step < len(schedule):
            plan = next_plan()
            step += len(plan)
            half = len(plan) // 2
            next_plan = partial(self._plan, schedule, epoch, step, most)
            for pending in plan.submit(slice(0, len(plan))):
                # Half way, so that a pass that is soon abandoned pays for no second plan.
                is_due = pending.place == half and step < len(schedule)
                if is_due and self._helper and plan.has_time:
                    next_plan = Ahead(next_plan, self._helper).result
                yield pending

    def _plan(self, schedule: Schedule, epoch: int, first: int, most: int) -> "_Plan":
        return _Plan(self, epoch, schedule.steps(first, most))

    def _steps_in(self, schedule: Schedule, images: int, most: int) -> int:
        """How many steps have about so many images together."""
        images_per_step = schedule.batch_size * self.dealer.images_per_game
        return max(1, min(images // images_per_step, most))


class _Plan(Dealt):
    """The integers of some batches."""

    def __init__(self, planner: Planner, epoch: int, steps: Steps) -> None:
        super().__init__(planner, epoch, steps)
        self._planner = planner
        self._rows = [self._rows_of(side) for side in SIDES]
        self._draws = [self._draws_of(side) for side in SIDES]
        self.device = planner.gatherers[SENDER].device
        self.names = list(self.info)
        self.fields = Upload(self.device, self.target, *self.info.values())
        """The target, and then the entry of `info` for each of `names`."""
        self.has_time = True
        """Whether the trainer's steps are long. If not, a helper would only fight for the GIL."""

    def submit(self, places: slice) -> Iterator["PendingBatch"]:
        """Some of its batches. Each one's rows are requested as it is yielded."""
        sender, receiver = self._planner.gatherers
        rows = [numbers[places] for numbers in self._rows]
        draws = [None if drawn is None else drawn[places] for drawn in self._draws]
        if not rows[SENDER].size:
            each = receiver.submit_each(rows[RECEIVER], draws[RECEIVER])
            for place, pending in enumerate(each, places.start):
                yield PendingBatch(self, place, None, pending)
            return
        tensors: Iterator[Sequence[Pending]]
        if sender.store is receiver.store and sender.store.should_fill_together(rows[RECEIVER]):
            tensors = submit_together(list(zip((sender, receiver), rows, draws, strict=True)))
        else:
            senders = sender.submit_each(rows[SENDER], draws[SENDER])
            candidates = receiver.submit_each(rows[RECEIVER], draws[RECEIVER])
            tensors = zip(senders, candidates, strict=True)
        for place, pair in enumerate(tensors, places.start):
            yield PendingBatch(self, place, *pair)

    def uploaded_columns(self, place: int) -> dict[str, Any]:
        """One batch's `columns`, as lists of texts and as tensors."""
        found = self.columns(place)
        info = {name: values.tolist() for name, values in found.items() if holds_texts(values)}
        numbers = {name: values[None] for name, values in found.items() if name not in info}
        if numbers:
            tensors = self.device.cut(Upload(self.device, *numbers.values()), 0)
            info.update(zip(numbers, tensors, strict=True))
        return info

    def blank(self, side: int, place: int, images: torch.Tensor, items: torch.Tensor) -> None:
        """Sets one batch's unshown images to zeros. `items` is their index, on the device."""
        is_unshown = self.items[side][place] == UNSHOWN
        if not is_unshown.any():
            return
        # As whole numbers, since torch cannot fill every type, and NumPy lacks some.
        bits = images.detach().view(_INTEGERS.get(images.itemsize, images.dtype))
        if self.device is HOST and images.is_cpu:
            bits.numpy()[is_unshown] = 0  # Unlike a mask in torch, it passes over the shown.
        else:
            mask = (items == UNSHOWN).to(images.device)
            bits.masked_fill_(mask.view(*mask.shape, *[1] * (images.ndim - mask.ndim)), 0)

    def _rows_of(self, side: int) -> Ints:
        """What to ask a player's store for."""
        records: Ints = self._planner.table.records[self.items[side]]
        if not records.size:
            return records

        def draw_seeds() -> Ints:
            return crop_seeds(self.dice("augment", side), side).reshape(records.shape)

        rows = self._planner.gatherers[side].store.producer.row_numbers(records, draw_seeds)
        if self.may_have_unshown:
            # Until `blank` is called, a row that the game needs anyway stands in for them.
            return np.where(self.items[side] == UNSHOWN, rows[..., :1], rows)
        return rows

    def _draws_of(self, side: int) -> Draws:
        pixels = self._planner.gatherers[side].kernel.output
        if isinstance(pixels, Pixels) and pixels.augment and self.items[side].size:
            return draw_params(pixels, self.dice("augment", side))
        return None


class PendingBatch(NamedTuple):
    """One batch of a plan, whose images are on their way."""

    plan: _Plan
    place: int
    sender: Pending | None
    """`None` if the sender sees no image."""
    candidates: Pending

    def start(self, has_time: bool) -> None:
        self.plan.has_time = has_time
        self.candidates.start(has_time)
        if self.sender is not None:
            self.sender.start(has_time)

    def result(self) -> Batch:
        plan, place, sender, candidates = self
        target, *fields = plan.device.cut(plan.fields, place)
        info = dict(zip(plan.names, fields, strict=True))
        if plan.has_columns:
            info |= plan.uploaded_columns(place)
        if sender is None:
            images = candidates.result()
            image_shape = images.shape[info["candidate_index"].ndim :]
            batch = Batch(images.new_empty(len(target), 0, *image_shape), target, images, info)
        else:
            batch = Batch(sender.result(), target, candidates.result(), info)
        if plan.may_have_unshown:
            plan.blank(SENDER, place, batch.sender, info["sender_index"])
            plan.blank(RECEIVER, place, batch.candidates, info["candidate_index"])
        return batch
