"""The wiring of `stored_size="original"`: a store without tiers, whose rows are crops."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from .._arrays import Ints
from .._augment import Augment
from .._features import Features
from .._games.dice import Dice
from .._images.choose import DecoderName
from .._images.row_format import RowFormat
from .._kernels.devices.device import Device
from .._pixels import Pixels, crops_originals, row_format
from .._rows.build import Pipeline
from .._rows.gatherer import Gatherer
from .._rows.producers.cropping import SEED_BITS, CroppingProducer
from .._rows.producers.decoding import DecodingProducer
from .._rows.store import Store
from .._runtime.forks import LIBRARIES
from .._sources.arrays import ArraySource
from .augment_draws import draw_boxes


def cropping_gatherers(
    pipeline: Pipeline, players: Sequence[Pixels | Features], device: Device, decoder: DecoderName
) -> dict[int, Gatherer]:
    """For each side that crops originals. Sides with one row format share a store."""
    cropping = {
        side: one
        for side, one in enumerate(players)
        if isinstance(one, Pixels) and crops_originals(one)
    }
    augments = {side: cast(Augment, pixels.augment) for side, pixels in cropping.items()}

    def store_of(wanted: RowFormat) -> Store:
        with LIBRARIES.entry():
            made = pipeline.producer(wanted, decoder, device.torch_device)
        images = made if isinstance(made, DecodingProducer) else cast(ArraySource, pipeline.source)
        producer = CroppingProducer(images, wanted, partial(boxes_of, augments))
        return Store(producer, [], pipeline.workers)

    stores = {wanted: store_of(wanted) for wanted in set(map(row_format, cropping.values()))}
    gatherers = {}
    for side, pixels in cropping.items():
        rest = replace(augments[side], stored_size=None, crop=None, ratio=Augment.ratio)
        output = replace(pixels, augment=rest)
        gatherers[side] = Gatherer(stores[row_format(pixels)], output, device, pipeline.threads)
    return gatherers


def crop_seeds(dice: Dice, side: int) -> Ints:
    """The lowest bit is the side, whose options say how large a crop may be."""
    return dice.fork("original").below(1 << (SEED_BITS - 1)) << 1 | side


def boxes_of(augments: dict[int, Augment], seeds: Ints, sizes: Ints) -> Ints:
    boxes = np.empty((len(seeds), 4), np.int64)
    for side, augment in augments.items():
        own = seeds & 1 == side
        dice = Dice.seeded(0).fork(seeds[own])
        boxes[own] = np.stack(draw_boxes(augment, dice, *sizes[own].T), axis=1)
    return boxes
