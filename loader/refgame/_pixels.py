"""How an image becomes a tensor."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self, cast, get_args

import numpy as np
import torch

from ._augment import Augment
from ._errors import OptionError
from ._images.preprocessors import options_of
from ._images.row_format import Center, Fit, Resample, RowFormat, Show
from ._options import finite, instance_of, one_of, set_fields, sides, spread, whole
from ._text import PathLike

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)


@dataclass(frozen=True)
class Pixels:
    """The size, colours and number format of a player's images.

    The defaults give what torchvision's `Resize((h, w))` and `ToTensor()` give.

    Args:
        size: One side, or `(height, width)`.
        color: The output's channels. `"gray"` has one.
        max_value: What white becomes. uint8 output is always 0 to 255.
        mean: Subtracted after scaling: one value, or one for each output channel.
        std: Divides after `mean`, likewise.
        dtype: float32, float16, bfloat16 or uint8.
        resample: `"antialias"` is Pillow's bilinear filter, and `"linear"` is OpenCV's.
            `"bicubic"`, `"lanczos"` and `"nearest"` are Pillow's.
        fit: How another aspect ratio meets `size`.
        resize: With `fit="crop"`, the shorter side, or the `(height, width)`, that an image gets
            before its centre is cut out.
        center: Where a centre between two pixels goes. `"round"` is as in torchvision, and
            `"floor"` as in Hugging Face's processors.
        background: The grey level or `(r, g, b)` behind transparency and padding.
            `None` drops alpha, and pads with black.
        channels_last: Lay images out in torch's channels-last format. Shapes stay the same.
        augment: Random changes to each image.
        packed: Keep each image in a quarter of the bytes, with a small loss.
        show: `"scene"` gives a region's whole image, in place of its box.

    Example:
        pixels = rg.Pixels(224, fit="crop", resize=256, mean=0.5, std=0.25)
        assert pixels.shape == (3, 224, 224)
    """

    size: int | Sequence[int] = 128
    _: KW_ONLY
    color: Literal["rgb", "bgr", "gray"] = "rgb"
    max_value: float = 1.0
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    dtype: torch.dtype = torch.float32
    resample: Resample = "antialias"
    fit: Fit = "stretch"
    resize: int | Sequence[int] | None = None
    center: Center = "round"
    background: int | Sequence[int] | None = 255
    channels_last: bool = False
    augment: Augment | None = None
    packed: bool = False
    show: Show = "item"

    def __post_init__(self) -> None:
        one_of("color", self.color, ("rgb", "bgr", "gray"))
        one_of("dtype", self.dtype, DTYPES)
        one_of("resample", self.resample, get_args(Resample))
        one_of("center", self.center, get_args(Center))
        one_of("fit", self.fit, get_args(Fit))
        one_of("channels_last", self.channels_last, (False, True))
        one_of("packed", self.packed, (False, True))
        one_of("show", self.show, get_args(Show))
        set_fields(self, size=sides("size", self.size))
        set_fields(self, max_value=finite("max_value", self.max_value))
        if self.augment is not None:
            instance_of("augment", self.augment, Augment)
            _, width = _stored_size(self)
            if width < 4:  # The CPU kernel reads 4 bytes at a time.
                raise OptionError(f"augment needs a stored width of 4 or more; got {width}")
            if self.augment.blur and min(self.shape[1:]) < 2:
                raise OptionError(f"blur needs a size of 2 or more; got {self.size}")
        if crops_originals(self) and self.packed:
            raise OptionError("stored_size='original' keeps no rows to pack: leave out packed")
        if crops_originals(self) and self.fit != "stretch":
            raise OptionError("stored_size='original' crops from the whole image: leave out fit")
        if self.resize is not None:
            set_fields(self, resize=_checked_resize(self))
        if self.max_value <= 0:
            raise OptionError(f"max_value must be above 0; got {self.max_value}")
        if self.background is not None:
            levels = spread("background", self.background, 3)
            set_fields(self, background=tuple(whole("background", n, 0, 255) for n in levels))
        if self.mean is not None:
            set_fields(self, mean=_for_each_channel(self, "mean", self.mean))
        if self.std is not None:
            std = _for_each_channel(self, "std", self.std)
            if min(std) <= 0:
                raise OptionError(f"std must be above 0; got {self.std!r}")
            set_fields(self, std=std)

    @classmethod
    def opencv(cls, size: int | Sequence[int] = 128, **overrides: Any) -> Self:
        """What `cv2.resize(cv2.imread(path), ...)` gives: BGR from 0 to 255, without alpha."""
        exact = {"color": "bgr", "max_value": 255, "resample": "linear", "background": None}
        options: dict[str, Any] = exact | overrides
        return cls(size, **options)

    @classmethod
    def from_config(cls, config: Mapping[str, Any] | PathLike, **overrides: Any) -> Self:
        """A pretrained model's preprocessing. A step that it cannot reproduce is an error.

        Args:
            config: The configuration of a Hugging Face processor, or timm's or OpenCLIP's: as a
                mapping, a file, or the folder that holds it.
            overrides: Other options, such as `dtype`.
        """
        options = options_of(config) | overrides
        if options["resample"] is None:
            raise OptionError(
                "the configuration names neither a filter nor a processor: pass the model's "
                "folder, or resample='antialias' for ViT's bilinear filter, or resample='bicubic'"
            )
        return cls(**options)

    @property
    def channels(self) -> int:
        return 1 if self.color == "gray" else 3

    @property
    def shape(self) -> tuple[int, int, int]:
        """One image's `(channels, height, width)`."""
        return (self.channels, *cast(tuple[int, int], self.size))


def row_format(pixels: Pixels) -> RowFormat:
    """The options that shape a kept row. The kernel applies the others to each batch."""
    background = cast(tuple[int, int, int] | None, pixels.background)
    resize = cast(int | tuple[int, int] | None, pixels.resize)
    names = ("resample", "fit", "center", "packed", "show")
    options = {name: getattr(pixels, name) for name in names}
    return RowFormat(*_stored_size(pixels), background=background, resize=resize, **options)


def for_kernel(pixels: Pixels) -> Pixels:
    """The options that the kernel applies: all but the user's own transform."""
    fused = pixels.augment and replace(pixels.augment, transform=None)
    return replace(pixels, augment=None if fused == Augment() else fused)


def crops_originals(pixels: Pixels) -> bool:
    return pixels.augment is not None and pixels.augment.stored_size == "original"


def _stored_size(pixels: Pixels) -> tuple[int, int]:
    if pixels.augment is None or crops_originals(pixels):
        return cast(tuple[int, int], pixels.size)
    return cast(tuple[int, int], pixels.augment.stored_size or pixels.size)


def _for_each_channel(pixels: Pixels, name: str, given: object) -> tuple[float, ...]:
    if pixels.dtype == torch.uint8:
        raise OptionError(f"uint8 output is always 0 to 255: drop {name}, or use floats")
    return tuple(finite(name, value) for value in spread(name, given, pixels.channels))


def _checked_resize(pixels: Pixels) -> int | tuple[int, ...]:
    if pixels.fit != "crop":
        raise OptionError(f"resize needs fit='crop'; got fit={pixels.fit!r}")
    both, size = sides("resize", pixels.resize), _stored_size(pixels)
    if both[0] < size[0] or both[1] < size[1]:
        raise OptionError(f"resize={pixels.resize} is too small to cut {size} out of")
    return both if np.ndim(cast(Any, pixels.resize)) else both[0]


def parse_pixels(text: str) -> Pixels:
    """Reads a row format, such as `128`, `opencv:128` or `96x128,fit=pad,background=0`."""
    size, *settings = text.removeprefix("opencv:").split(",")
    try:
        options: dict[str, Any] = dict(setting.split("=") for setting in settings)
        if options.keys() - {"resample", "fit", "background", "resize", "center", "packed", "show"}:
            raise ValueError
        if "background" in options:
            levels = options["background"]
            options["background"] = None if levels == "none" else list(map(int, levels.split("-")))
        options["packed"] = bool(("0", "1").index(options.get("packed", "0")))
        options["size"] = _parse_size(size)
        if "resize" in options:
            options["resize"] = _parse_size(options["resize"])
    except ValueError:
        raise OptionError(
            "pixels are written as 128, opencv:128 or 96x128, and may go on with ,resample= ,fit= "
            f",resize= ,center= ,background= ,show= or ,packed=1; got {text!r}"
        ) from None
    make = Pixels.opencv if text.startswith("opencv:") else Pixels
    return make(**options)


def _parse_size(text: str) -> int | list[int]:
    return list(map(int, text.split("x"))) if "x" in text else int(text)
