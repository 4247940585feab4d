"""How an image becomes a tensor."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self, cast

import torch

from ._augment import Augment
from ._decode.row_format import Fit, Resample, RowFormat
from ._errors import OptionError
from ._options import finite, instance_of, one_of, set_fields, sides, spread, whole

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
        fit: How another aspect ratio meets `size`.
        background: The grey level or `(r, g, b)` behind transparency and padding.
            `None` drops alpha, and pads with black.
        channels_last: Lay images out in torch's channels-last format. Shapes stay the same.
        augment: Random changes to each image.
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
    background: int | Sequence[int] | None = 255
    channels_last: bool = False
    augment: Augment | None = None

    def __post_init__(self) -> None:
        one_of("color", self.color, ("rgb", "bgr", "gray"))
        one_of("dtype", self.dtype, DTYPES)
        one_of("resample", self.resample, ("antialias", "linear"))
        one_of("fit", self.fit, ("stretch", "crop", "pad"))
        one_of("channels_last", self.channels_last, (False, True))
        set_fields(
            self,
            size=sides("size", self.size),
            max_value=finite("max_value", self.max_value),
        )
        if self.augment is not None:
            instance_of("augment", self.augment, Augment)
            if (width := _stored_size(self)[1]) < 4:  # The CPU kernel reads 4 bytes at a time.
                raise OptionError(f"augment needs a stored width of 4 or more; got {width}")
        if self.max_value <= 0:
            raise OptionError(f"max_value must be above 0; got {self.max_value}")
        if self.background is not None:
            levels = spread("background", self.background, 3)
            set_fields(self, background=tuple(whole("background", n, 0, 255) for n in levels))
        for name in ("mean", "std"):
            if (given := getattr(self, name)) is None:
                continue
            if self.dtype == torch.uint8:
                raise OptionError(f"uint8 output is always 0 to 255: drop {name}, or use floats")
            values = tuple(finite(name, value) for value in spread(name, given, self.channels))
            if name == "std" and min(values) <= 0:
                raise OptionError(f"std must be above 0; got {given!r}")
            set_fields(self, **{name: values})

    @classmethod
    def opencv(cls, size: int | Sequence[int] = 128, **overrides: Any) -> Self:
        """What `cv2.resize(cv2.imread(path), ...)` gives: BGR from 0 to 255, without alpha."""
        exact = {"color": "bgr", "max_value": 255, "resample": "linear", "background": None}
        options: dict[str, Any] = exact | overrides
        return cls(size, **options)

    @property
    def channels(self) -> int:
        return 1 if self.color == "gray" else 3

    @property
    def shape(self) -> tuple[int, int, int]:
        """One image's `(channels, height, width)`."""
        return (self.channels, *cast(tuple[int, int], self.size))


def row_format(pixels: Pixels) -> RowFormat:
    """The options that act while decoding. All others act while assembling."""
    background = cast(tuple[int, int, int] | None, pixels.background)
    return RowFormat(*_stored_size(pixels), pixels.resample, pixels.fit, background)


def for_kernel(pixels: Pixels) -> Pixels:
    """Without the user's transform, and without `augment` if that leaves it nothing to do."""
    fused = pixels.augment and replace(pixels.augment, transform=None)
    return replace(pixels, augment=None if fused == Augment() else fused)


def _stored_size(pixels: Pixels) -> tuple[int, int]:
    return cast(tuple[int, int], (pixels.augment and pixels.augment.stored_size) or pixels.size)


def parse_pixels(text: str) -> Pixels:
    """Reads a row format, such as `128`, `opencv:128` or `96x128,fit=pad,background=0`."""
    size, *settings = text.removeprefix("opencv:").split(",")
    try:
        options: dict[str, Any] = dict(setting.split("=") for setting in settings)
        if options.keys() - {"resample", "fit", "background"}:
            raise ValueError
        if (levels := options.get("background")) is not None:
            options["background"] = None if levels == "none" else list(map(int, levels.split("-")))
        lengths = [int(side) for side in size.split("x")]
    except ValueError:
        raise OptionError(
            "pixels are written as 128, opencv:128 or 96x128, and may go on with ,resample= ,fit= "
            f"or ,background=; got {text!r}"
        ) from None
    make = Pixels.opencv if text.startswith("opencv:") else Pixels
    return make(lengths[0] if len(lengths) == 1 else lengths, **options)
