"""Draws each image's augmentation: a pure function of seed, epoch, game, player and slot."""

import math
from typing import cast

import numpy as np
from numpy.typing import NDArray

from .._arrays import Floats, Ints
from .._augment import Augment
from .._games.dice import Dice
from .._kernels.augmenting import Params, blur_radius, gaussian_taps
from .._pixels import Pixels, row_format

_CROP_ATTEMPTS = 10


def draw_params(pixels: Pixels, dice: Dice) -> NDArray[np.float32]:
    """The fields of `Params`, and then any blur's taps, along a new last axis."""
    augment = cast(Augment, pixels.augment)
    shape = dice.bits.shape
    dice = Dice(dice.bits.ravel())
    count = len(dice.bits)
    stored_heights, stored_widths = (np.full(count, side) for side in row_format(pixels).shape[1:])
    top, left, height, width = draw_boxes(augment, dice, stored_heights, stored_widths)
    # How far apart, in stored pixels, the output's pixels lie.
    y_step = height / pixels.shape[1]
    x_step = width / pixels.shape[2]
    flipped = dice.fork("flip").uniform() < augment.flip
    jittered = dice.fork("jitter").uniform() < augment.jitter

    def jitter(name: str, centre: float, least: float) -> Floats:
        strength = getattr(augment, name)
        if not strength:
            return np.full(count, centre)
        low = max(least, centre - strength)
        high = centre + strength
        return np.where(jittered, low + (high - low) * dice.fork(name).uniform(), centre)

    params = Params(
        x_origin=left - 0.5 + np.where(flipped, width - x_step / 2, x_step / 2),
        x_step=np.where(flipped, -x_step, x_step),
        y_origin=top - 0.5 + y_step / 2,
        y_step=y_step,
        left=left,
        right=left + width - 1,
        top=top,
        bottom=top + height - 1,
        brightness=jitter("brightness", 1.0, 0),
        contrast=jitter("contrast", 1.0, 0),
        saturation=jitter("saturation", 1.0, 0),
        hue=6 * jitter("hue", 0.0, -1),  # In sixths of the colour circle.
        gray=dice.fork("gray").uniform() < augment.gray,
    )
    draws = np.stack(params, axis=-1, dtype=np.float32)
    radius = blur_radius(pixels)
    if radius:
        low, high = augment.sigma
        sigmas = low + (high - low) * dice.fork("sigma").uniform()
        taps = gaussian_taps(sigmas, dice.fork("blur").uniform() < augment.blur, radius)
        draws = np.concatenate([draws, taps], axis=-1, dtype=np.float32)
    return draws.reshape(*shape, -1)


def draw_boxes(augment: Augment, dice: Dice, heights: Ints, widths: Ints) -> tuple[Floats, ...]:
    """Each crop's top, left, height and width, in images of these sizes."""
    height, width = _crop_size(augment, dice.fork("size"), heights, widths)
    top = np.floor(dice.fork("top").uniform() * (heights - height + 1))
    left = np.floor(dice.fork("left").uniform() * (widths - width + 1))
    return top, left, height, width


def _crop_size(augment: Augment, dice: Dice, height: Ints, width: Ints) -> tuple[Floats, Floats]:
    """Distributed as in torchvision's `RandomResizedCrop`."""
    if augment.crop is None:
        return height.astype(float), width.astype(float)
    least, most = augment.crop
    narrowest, widest = augment.ratio
    # If no attempt fits, the largest crop with an allowed ratio.
    heights = np.clip(np.rint(width / narrowest), 1, height)
    widths = np.clip(np.rint(height * widest), 1, width)
    waiting = np.arange(len(dice.bits))  # The images for which no attempt has fitted yet.
    for attempt in range(_CROP_ATTEMPTS):
        own = dice[waiting].fork(attempt)
        area = height * width * (least + (most - least) * own.fork("area").uniform())
        ratio = narrowest * np.exp(math.log(widest / narrowest) * own.fork("ratio").uniform())
        high = np.rint(np.sqrt(area / ratio))
        wide = np.rint(np.sqrt(area * ratio))
        fits = (high >= 1) & (high <= height) & (wide >= 1) & (wide <= width)
        heights[waiting[fits]] = high[fits]
        widths[waiting[fits]] = wide[fits]
        if fits.all():
            break
        waiting = waiting[~fits]
        height = height[~fits]
        width = width[~fits]
    return heights, widths
