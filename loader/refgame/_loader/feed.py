"""Turns game numbers into batches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._assemble.kernel import Assembler, Part
from .._catalog.table import Table
from .._errors import OptionError
from .._games.dealer import Deal, Dealer
from .._games.dice import Dice
from .._pixels import Pixels
from .._store.chunk import Chunk
from .._store.store import Store
from .._system.devices import current_stream, upload, upload_slices
from .augment_draws import draw_params
from .batch import Batch
from .schedule import Schedule, Steps

# Dealing and uploading many batches at once spreads their fixed cost.
_IMAGES_PER_BLOCK = 16_384
_MOST_STEPS_PER_BLOCK = 256
_SENDER, _RECEIVER = range(2)


class Player(NamedTuple):
    """Where one side's images come from."""

    store: Store
    assembler: Assembler
    pixels: Pixels
    """As the kernel has them."""
    transform: Callable[[torch.Tensor], torch.Tensor] | None


class Block:
    """The integers of several batches. They go to the device together."""

    def __init__(self, feed: "Feed", epoch: int, steps: Steps) -> None:
        deal = feed.dealer.deal(epoch, steps.numbers)
        self.players = feed.players
        self.length = len(steps.numbers)
        self.shapes = [items.shape[1:] for items in (deal.sender, deal.candidates)]
        self.records = [
            feed.table.records[items.reshape(self.length, -1)]
            for items in (deal.sender, deal.candidates)
        ]
        self._arrays = {
            "target": deal.target,
            "sender_index": deal.sender,
            "candidate_index": deal.candidates,
            "sender_class": feed.table.labels[deal.sender],
            "candidate_class": feed.table.labels[deal.candidates],
            "valid": steps.valid,
            **deal.info,
        }
        self._drawn = [
            _draw_augmentation(feed, epoch, steps, deal, side) if player.pixels.augment else None
            for side, player in enumerate(feed.players)
        ]
        self._device = feed.players[0].store.device
        self._upload()

    def follow_stream(self) -> None:
        """Uploads again for another stream, which then need not wait for the first."""
        if current_stream(self._device) != self._stream:
            self._upload()

    def _upload(self) -> None:
        self._stream = current_stream(self._device)
        self.fields = {name: upload_slices(a, self._device) for name, a in self._arrays.items()}
        self.params = [None if d is None else upload(d, self._device) for d in self._drawn]
        self.parts: list[list[Part] | None] = []
        """For each player whose rows are all at hand, where each batch's are."""
        for player, records in zip(self.players, self.records, strict=True):
            found = player.store.locate(records)
            self.parts.append(found and [Part(found.rows, slots) for slots in found.slots.unbind()])


def _draw_augmentation(
    feed: "Feed", epoch: int, steps: Steps, deal: Deal, side: int
) -> NDArray[np.float32]:
    numbers, items = steps.numbers, (deal.sender, deal.candidates)[side]
    if side == _RECEIVER and items.ndim == 2:
        # In a shared pool, each image belongs to the game whose target it is.
        numbers = np.take_along_axis(numbers, np.argsort(deal.target, axis=1), axis=1)
    dice = Dice.seeded(feed.seed).fork("augment").fork(epoch).fork(side).fork(numbers)
    params = draw_params(feed.players[side].pixels, dice.each(items.size // numbers.size))
    return params.reshape(len(numbers), -1, params.shape[-1])


class Order:
    """One batch whose missing rows are on their way."""

    def __init__(self, block: Block, index: int) -> None:
        self._block, self._index = block, index
        self._chunks = (self._request(_SENDER), self._request(_RECEIVER))
        self._begun: list[Callable[[], torch.Tensor] | None] = [None, None]

    def begin(self) -> None:
        """Has helpers write the images that are at hand, while the trainer does its own work."""
        block = self._block
        # The batch may be taken outside inference mode, where such a tensor is of no use.
        if not torch.is_inference_mode_enabled():
            for side in (_RECEIVER, _SENDER):
                if located := block.parts[side]:
                    self._begun[side] = block.players[side].assembler.begin(
                        [located[self._index]], block.shapes[side], self._params(side)
                    )

    def deliver(self) -> Batch:
        self._block.follow_stream()
        sender, candidates = self._assemble(_SENDER), self._assemble(_RECEIVER)
        info = {name: cut(self._index) for name, cut in self._block.fields.items()}
        return Batch(sender, info.pop("target"), candidates, info)

    def _request(self, side: int) -> list[Chunk]:
        block = self._block
        if block.parts[side]:
            return []
        return block.players[side].store.request(block.records[side][self._index])

    def _params(self, side: int) -> torch.Tensor | None:
        drawn = self._block.params[side]
        return None if drawn is None else drawn[self._index]

    def _assemble(self, side: int) -> torch.Tensor:
        block = self._block
        player, shape = block.players[side], block.shapes[side]
        if finish := self._begun[side]:
            images = finish()
        elif located := block.parts[side]:
            images = player.assembler.assemble([located[self._index]], shape, self._params(side))
        else:
            assemble = partial(player.assembler.assemble, shape=shape, params=self._params(side))
            records = block.records[side][self._index]
            images = player.store.assemble(records, self._chunks[side], assemble)
        if player.transform is None:
            return images
        changed = player.transform(flat := images.flatten(0, len(shape) - 1))
        if not isinstance(changed, torch.Tensor) or changed.shape[:1] != flat.shape[:1]:
            got = list(changed.shape) if isinstance(changed, torch.Tensor) else type(changed)
            raise OptionError(f"transform must return a tensor of {len(flat)} images; got {got}")
        return changed.view(*shape, *changed.shape[1:])


class Feed(NamedTuple):
    table: Table
    dealer: Dealer
    seed: int
    players: tuple[Player, Player]

    def order(self, schedule: Schedule, epoch: int, step: int) -> Order:
        return Order(Block(self, epoch, schedule.steps(step, 1)), 0)

    def orders(self, schedule: Schedule, epoch: int, step: int) -> Iterator[Order]:
        steps = len(schedule)
        images = schedule.batch_size * self.dealer.images_per_game
        most = max(1, min(_IMAGES_PER_BLOCK // images, _MOST_STEPS_PER_BLOCK))
        while step < steps:
            block = Block(self, epoch, schedule.steps(step, most))
            for index in range(block.length):
                yield Order(block, index)
            step += block.length
