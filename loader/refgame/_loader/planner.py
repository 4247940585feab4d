"""Turns game numbers into batches."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Ints
from .._games.dealer import Dealer
from .._games.dice import Dice
from .._kernels.devices.device import Upload
from .._kernels.kernel import Draws
from .._pixels import Pixels
from .._rows.gatherer import Gatherer, Pending, submit_together
from .._rows.producers.cropping import CroppingProducer, crop_numbers
from .._table.columns import ItemColumn, holds_several_texts, holds_texts
from .._table.table import Table
from .augment_draws import draw_params
from .batch import Batch
from .info import PLAYERS, values_of
from .originals import crop_seeds
from .schedule import Schedule, Steps

# Dealing and uploading many batches at once spreads their fixed cost.
_IMAGES_IN_FIRST_PLAN, _IMAGES_PER_PLAN = 16_384, 49_152
_MOST_STEPS_PER_PLAN = 256
_SENDER, _RECEIVER = range(2)


class Planner(NamedTuple):
    """All that turns a step into a batch: the games' dealer, and a gatherer for each player."""

    table: Table
    dealer: Dealer
    seed: int
    gatherers: tuple[Gatherer, Gatherer]
    columns: Mapping[str, ItemColumn] = {}

    def batch(self, schedule: Schedule, epoch: int, step: int) -> Batch:
        return next(BatchPlan(self, epoch, schedule.steps(step, 1)).submit()).result()

    def batches(self, schedule: Schedule, epoch: int, step: int) -> Iterator["PendingBatch"]:
        """From `step` to the epoch's end. Each one's rows are requested as it is yielded."""
        images, end = schedule.batch_size * self.dealer.images_per_game, len(schedule)
        for budget in chain([_IMAGES_IN_FIRST_PLAN], repeat(_IMAGES_PER_PLAN)):
            if step >= end:
                return
            most = max(1, min(budget // images, _MOST_STEPS_PER_PLAN))
            yield from BatchPlan(self, epoch, steps := schedule.steps(step, most)).submit()
            step += len(steps.numbers)


class BatchPlan:
    """The integers of several batches in a row: their games, and each image's augmentation."""

    def __init__(self, planner: Planner, epoch: int, steps: Steps) -> None:
        self._planner, self._epoch, self._numbers = planner, epoch, steps.numbers
        deal = planner.dealer.deal(epoch, steps.numbers)
        self._items, self._target = (deal.sender, deal.candidates), deal.target
        fields = {
            "target": deal.target,
            "sender_index": deal.sender,
            "candidate_index": deal.candidates,
            "sender_class": planner.table.labels[deal.sender],
            "candidate_class": planner.table.labels[deal.candidates],
            "valid": steps.valid,
            **{name: values for name, values in deal.info.items() if not holds_texts(values)},
        }
        self._texts = {name: values for name, values in deal.info.items() if holds_texts(values)}
        self.has_columns = bool(planner.columns or self._texts)
        is_drawn = any(holds_several_texts(column.values) for column in planner.columns.values())
        self._text_dice = [self._dice("texts", side) if is_drawn else None for side in range(2)]
        self.device, self.names = planner.gatherers[_SENDER].device, list(fields)[1:]
        self.fields = Upload(self.device, *fields.values())

    def submit(self) -> Iterator["PendingBatch"]:
        gatherers = sender, receiver = self._planner.gatherers
        wanted = [
            (one, self._records(side), self._draws(side)) for side, one in enumerate(gatherers)
        ]
        steps: Iterator[Sequence[Pending]]
        if sender.store is receiver.store and sender.store.should_fill_together(wanted[-1][1]):
            steps = submit_together(wanted)
        else:
            steps = zip(
                *(one.submit_each(records, draws) for one, records, draws in wanted), strict=True
            )
        for step, tensors in enumerate(steps):
            yield PendingBatch(self, step, *tensors)

    def submit_one(self, step: int) -> "PendingBatch":
        """One of its steps alone. Threads may call this at once."""
        tensors = []
        for side, gatherer in enumerate(self._planner.gatherers):
            draws = self._draws(side)
            own = None if draws is None else draws[step]
            tensors.append(gatherer.submit(self._records(side)[step], own))
        return PendingBatch(self, step, *tensors)

    def _records(self, side: int) -> Ints:
        records: Ints = self._planner.table.records[self._items[side]]
        if not isinstance(self._planner.gatherers[side].store.producer, CroppingProducer):
            return records
        seeds = crop_seeds(self._dice("augment", side), side)
        return crop_numbers(records, seeds.reshape(records.shape))

    def _draws(self, side: int) -> Draws:
        pixels = self._planner.gatherers[side].kernel.output
        if not (isinstance(pixels, Pixels) and pixels.augment):
            return None
        return draw_params(pixels, self._dice("augment", side))

    def _dice(self, purpose: str, side: int) -> Dice:
        """A die for each of a player's images."""
        numbers, items = self._numbers, self._items[side]
        if side == _RECEIVER and items.ndim == 2:
            # In a shared pool, each image belongs to the game whose target it is.
            owners = np.argsort(self._target, axis=1, kind="stable")
            numbers = np.take_along_axis(numbers, owners, axis=1)
        dice = Dice.seeded(self._planner.seed).fork(purpose).fork(self._epoch).fork(side)
        return dice.fork(numbers).each(items.size // numbers.size)

    def columns(self, step: int) -> dict[str, Any]:
        """One batch's at a time, since a column may be as wide as an image."""
        found = {name: texts[step] for name, texts in self._texts.items()}
        for player, items, dice in zip(PLAYERS, self._items, self._text_dice, strict=True):
            own = dice and Dice(dice.bits[step])
            found |= values_of(self._planner.columns, player, items[step], own)
        info = {name: values.tolist() for name, values in found.items() if holds_texts(values)}
        if numbers := {name: values[None] for name, values in found.items() if name not in info}:
            tensors = self.device.cut(Upload(self.device, *numbers.values()), 0)
            info.update(zip(numbers, tensors, strict=True))
        return info


class PendingBatch(NamedTuple):
    """One batch of a plan, whose images are on their way."""

    plan: BatchPlan
    step: int
    sender: Pending
    candidates: Pending

    def start(self, has_time: bool) -> None:
        self.candidates.start(has_time)
        self.sender.start(has_time)

    def result(self) -> Batch:
        plan, step, sender, candidates = self
        target, *fields = plan.device.cut(plan.fields, step)
        info = dict(zip(plan.names, fields, strict=True))
        if plan.has_columns:
            info |= plan.columns(step)
        return Batch(sender.result(), target, candidates.result(), info)
