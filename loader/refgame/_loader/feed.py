"""Turns game numbers into batches."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch

from .._assemble.kernel import Assembler, Part
from .._catalog.table import Table
from .._games.dealer import Dealer
from .._store.chunk import Chunk
from .._store.store import Store
from .._system.devices import current_stream, upload_slices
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
        self._device = feed.players[0].store.device
        self._upload()

    def follow_stream(self) -> None:
        """Uploads again for another stream, which then need not wait for the first."""
        if current_stream(self._device) != self._stream:
            self._upload()

    def _upload(self) -> None:
        self._stream = current_stream(self._device)
        self.fields = {name: upload_slices(a, self._device) for name, a in self._arrays.items()}
        self.parts: list[list[Part] | None] = []
        """For each player whose rows are all at hand, where each batch's are."""
        for player, records in zip(self.players, self.records, strict=True):
            found = player.store.locate(records)
            self.parts.append(found and [Part(found.rows, slots) for slots in found.slots.unbind()])


class Order:
    """One batch whose missing rows are on their way."""

    def __init__(self, block: Block, index: int) -> None:
        self._block, self._index = block, index
        self._chunks = (self._request(_SENDER), self._request(_RECEIVER))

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

    def _assemble(self, side: int) -> torch.Tensor:
        block = self._block
        store, assembler = block.players[side]
        shape = block.shapes[side]
        if located := block.parts[side]:
            return assembler.assemble([located[self._index]], shape)
        assemble = partial(assembler.assemble, shape=shape)
        return store.assemble(block.records[side][self._index], self._chunks[side], assemble)


class Feed(NamedTuple):
    table: Table
    dealer: Dealer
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
