"""What a decoded row looks like."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .packed import VERSION, packed_bytes

Resample = Literal["antialias", "linear", "bicubic", "lanczos", "nearest"]
Fit = Literal["stretch", "crop", "pad"]
Center = Literal["round", "floor"]
Show = Literal["item", "scene"]

# Resizing makes a larger picture on the way to a row. One of up to this many pixels, or of this
# many times the row's, is harmless. Beyond that, one thin image could take gigabytes.
_SPARE_PIXELS = 2**22
_SPARE_ROWS = 8


class Placement(NamedTuple):
    """An image's size after resizing, and where the row starts in it: negative when padded."""

    height: int
    width: int
    top: int
    left: int


@dataclass(frozen=True)
class RowFormat:
    """A row is one image as `[3, height, width]` uint8, in RGB order."""

    height: int
    width: int
    resample: Resample
    fit: Fit
    background: tuple[int, int, int] | None
    resize: int | tuple[int, int] | None = None
    center: Center = "round"
    packed: bool = field(default=False, kw_only=True)
    """Whether rows are kept and sent packed. Decoders never see this."""
    show: Show = field(default="item", kw_only=True)
    """Whether a region's row is its box or its whole image. Only a source of regions reads it."""

    def __str__(self) -> str:
        """As `--pixels` spells it. This is part of the cache's format."""
        words = self.spelled()
        size = words.pop("size")
        return ",".join([size, *(f"{name}={value}" for name, value in words.items())])

    def spelled(self) -> dict[str, str]:
        """Each option's name and value, as text."""
        background = "none" if self.background is None else "-".join(map(str, self.background))
        size = f"{self.height}x{self.width}"
        words = {"size": size, "resample": self.resample, "fit": self.fit, "background": background}
        # These are left out at their defaults, so that caches from before them keep their keys.
        if isinstance(self.resize, tuple):
            words["resize"] = "x".join(map(str, self.resize))
        elif self.resize is not None:
            words["resize"] = str(self.resize)
        if self.center != "round":
            words["center"] = self.center
        if self.show != "item":
            words["show"] = self.show
        if self.packed:
            words["packed"] = str(VERSION)
        return words

    @property
    def shape(self) -> tuple[int, int, int]:
        return (3, self.height, self.width)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape)

    @property
    def kept_bytes(self) -> int:
        return packed_bytes(self.height, self.width) if self.packed else self.nbytes

    @property
    def padding(self) -> tuple[int, int, int]:
        return self.background or (0, 0, 0)

    def place(self, height: int, width: int) -> Placement:
        """Rounds as torchvision's `Resize` and `CenterCrop` do, or as Pillow's `ImageOps.pad`."""
        wider = width * self.height > height * self.width
        if isinstance(self.resize, tuple):
            height, width = self.resize
        elif self.resize:
            shorter = min(height, width)
            height, width = self.resize * height // shorter, self.resize * width // shorter
        elif self.fit == "stretch":
            height, width = self.height, self.width
        elif self.fit == "crop" and wider:
            height, width = self.height, width * self.height // height
        elif self.fit == "crop":
            height, width = height * self.width // width, self.width
        elif wider:
            height, width = max(1, round(height / width * self.width)), self.width
        else:
            height, width = self.height, max(1, round(width / height * self.height))
        whole = round if self.center == "round" else math.floor
        top, left = whole((height - self.height) / 2), whole((width - self.width) / 2)
        return Placement(height, width, top, left)

    def is_sliver(self, height: int, width: int) -> bool:
        """Whether an image is so thin, like 1 x 5,000, that resizing all of it wastes memory."""
        placed = self.place(height, width)
        # The antialiasing filters change the width first, at the full height.
        first_pass = height * placed.width if self.resample not in ("linear", "nearest") else 0
        allowed = max(_SPARE_PIXELS, _SPARE_ROWS * self.height * self.width, height * width)
        return max(first_pass, placed.height * placed.width) > allowed
