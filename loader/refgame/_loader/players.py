"""Chooses where the sender's and the receiver's images come from."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from .._arrays import Ints
from .._augment import Augment
from .._features import Features
from .._games.cast import items_of_view
from .._games.dice import Dice
from .._games.game import Game
from .._images.choose import DecoderName
from .._images.row_format import RowFormat
from .._kernels.devices.device import Device
from .._pixels import Pixels, crops_originals, row_format
from .._rows.build import Stores
from .._rows.gatherer import Gatherer
from .._rows.producers.cropping import SEED_BITS, CroppingProducer
from .._rows.store import Store
from .augment_draws import draw_boxes
from .catalog import Catalog, opened_of, table_of

SENDER = 0
RECEIVER = 1
SIDES = (SENDER, RECEIVER)
Players = tuple[Pixels | Features, Pixels | Features]
"""What each side wants to see."""


def gatherers_of(
    players: Players,
    catalog: Catalog,
    game: object,
    device: Device,
    decoder: DecoderName,
) -> tuple[Gatherer, Gatherer]:
    """A gatherer for each side. Any features are encoded when it returns."""
    opened = opened_of(catalog)
    table = table_of(catalog)
    kinds = {row_format(one) if isinstance(one, Pixels) else one for one in players}
    share_rows = len(kinds) == 1
    cropping = _cropping_gatherers(players, opened.stores, device, decoder)

    def gatherer(side: int) -> Gatherer:
        if side in cropping:
            return cropping[side]
        if share_rows or not isinstance(game, Game):
            return opened.gatherer(players[side], table.records, device, decoder)
        # Each of two stores encodes, and takes GPU memory for, only its player's view.
        view = game.sender if side == SENDER else game.receiver
        records = table.records[items_of_view(table, "", view)]
        return opened.gatherer(players[side], records, device, decoder, needed=len(records))

    sender = gatherer(SENDER)
    if share_rows and isinstance(players[RECEIVER], Features):  # Try the model only once.
        return sender, Gatherer(sender.store, sender.kernel.output, device, opened.stores.threads)
    return sender, gatherer(RECEIVER)


def crop_seeds(dice: Dice, side: int) -> Ints:
    """The lowest bit is the side, whose options say how large a crop may be."""
    return dice.fork("original").below(1 << (SEED_BITS - 1)) << 1 | side


def boxes_of(augments: dict[int, Augment], seeds: Ints, sizes: Ints) -> Ints:
    """The box that each of the `crop_seeds` stands for, in an image of its size."""
    boxes = np.empty((len(seeds), 4), np.int64)
    for side, augment in augments.items():
        is_own = seeds & 1 == side
        dice = Dice.seeded(0).fork(seeds[is_own])
        boxes[is_own] = np.stack(draw_boxes(augment, dice, *sizes[is_own].T), axis=1)
    return boxes


def _cropping_gatherers(
    players: Players, stores: Stores, device: Device, decoder: DecoderName
) -> dict[int, Gatherer]:
    """For each side with `stored_size="original"`. Sides with one row format share a store."""
    cropping = {
        side: pixels
        for side, pixels in enumerate(players)
        if isinstance(pixels, Pixels) and crops_originals(pixels)
    }
    augments = {side: cast(Augment, pixels.augment) for side, pixels in cropping.items()}
    crops: dict[RowFormat, Store] = {}
    gatherers = {}
    for side, pixels in cropping.items():
        wanted = row_format(pixels)
        if wanted not in crops:
            images = stores.producer(wanted, decoder, device.base.torch_device, device.base)
            crops[wanted] = stores.passing(CroppingProducer(images, partial(boxes_of, augments)))
        # The rows are cropped already, and the kernel does the rest.
        rest = replace(augments[side], stored_size=None, crop=None, ratio=Augment.ratio)
        output = replace(pixels, augment=rest)
        gatherers[side] = Gatherer(crops[wanted], output, device, stores.threads)
    return gatherers
