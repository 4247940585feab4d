"""Random changes to each image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from ._errors import OptionError
from ._options import finite, one_of, probability, set_fields, sides


@dataclass(frozen=True, kw_only=True)
class Augment:
    """Random crops, flips, colour changes and blur, drawn anew each time that an image is shown.

    The kernel that writes the batch applies them in the order below. All are off by default.

    Args:
        stored_size: The size at which images are kept for cropping. By default, the output's.
            `"original"` keeps none: it decodes for each batch, and crops with antialiasing.
        crop: The range of a random crop's share of the area, such as `(0.08, 1.0)`.
        ratio: The range of that crop's width over its height.
        flip: The probability of mirroring left and right.
        jitter: The probability of the next four changes, together.
        brightness: Scales the brightness, by a factor within this much of 1.
        contrast: Scales the contrast, by a factor within this much of 1.
        saturation: Scales the saturation, by a factor within this much of 1.
        hue: Turns by up to this share of the colour circle, at most 0.5.
        gray: The probability of greyscale.
        blur: The probability of Gaussian blur, in a window of a tenth of the shorter side.
        sigma: The range of that blur's standard deviation, in the output's pixels.
        transform: Gets the finished images as `[N,C,H,W]`, and returns as many.

    Example:
        augment = rg.Augment(stored_size=160, crop=(0.3, 1.0), flip=0.5, brightness=0.4)
        pixels = rg.Pixels(128, augment=augment)
    """

    stored_size: int | Sequence[int] | Literal["original"] | None = None
    crop: Sequence[float] | None = None
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    flip: float = 0.0
    jitter: float = 1.0
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0
    gray: float = 0.0
    blur: float = 0.0
    sigma: Sequence[float] = (0.1, 2.0)
    transform: Callable[[torch.Tensor], torch.Tensor] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.stored_size, str):
            one_of("stored_size", self.stored_size, ("original",))
            if self.crop is None:
                raise OptionError("stored_size='original' needs a crop, such as crop=(0.08, 1.0)")
        elif self.stored_size is not None:
            set_fields(self, stored_size=sides("stored_size", self.stored_size))
        if self.crop is not None:
            set_fields(self, crop=_range("crop", self.crop, most=1))
        set_fields(self, ratio=_range("ratio", self.ratio))
        set_fields(self, sigma=_range("sigma", self.sigma))
        for name in ("flip", "jitter", "gray", "blur"):
            set_fields(self, **{name: probability(name, getattr(self, name))})
        for name in ("brightness", "contrast", "saturation", "hue"):
            strength = finite(name, getattr(self, name))
            if strength < 0:
                raise OptionError(f"{name} must not be negative; got {strength}")
            set_fields(self, **{name: strength})
        if self.hue > 0.5:
            raise OptionError(f"hue must be at most 0.5; got {self.hue}")
        if self.transform is not None and not callable(self.transform):
            raise OptionError(f"transform must be callable; got {self.transform!r}")


def _range(name: str, given: Sequence[float], most: float = float("inf")) -> tuple[float, float]:
    if isinstance(given, Sequence) and len(given) == 2:
        low, high = (finite(name, value) for value in given)
        if 0 < low <= high <= most:
            return low, high
    raise OptionError(f"{name} must be (low, high) with 0 < low <= high <= {most}; got {given!r}")
