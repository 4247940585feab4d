"""How an image becomes a tensor."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self, cast

import torch

from ._decode.row_format import Fit, Resample, RowFormat
from ._errors import OptionError
from ._options import finite, one_of, set_fields, whole

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)
_LARGEST_SIDE = 16_384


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

    def __post_init__(self) -> None:
        one_of("color", self.color, ("rgb", "bgr", "gray"))
        one_of("dtype", self.dtype, DTYPES)
        one_of("resample", self.resample, ("antialias", "linear"))
        one_of("fit", self.fit, ("stretch", "crop", "pad"))
        one_of("channels_last", self.channels_last, (False, True))
        sides = _spread("size", self.size, 2)
        set_fields(
            self,
            size=tuple(whole("size", side, 1, _LARGEST_SIDE) for side in sides),
            max_value=finite("max_value", self.max_value),
        )
        if self.max_value <= 0:
            raise OptionError(f"max_value must be above 0; got {self.max_value}")
        if self.background is not None:
            levels = _spread("background", self.background, 3)
            set_fields(self, background=tuple(whole("background", n, 0, 255) for n in levels))
        for name in ("mean", "std"):
            if (given := getattr(self, name)) is None:
                continue
            if self.dtype == torch.uint8:
                raise OptionError(f"uint8 output is always 0 to 255: drop {name}, or use floats")
            values = tuple(finite(name, value) for value in _spread(name, given, self.channels))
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
    return RowFormat(*pixels.shape[1:], pixels.resample, pixels.fit, background)


def parse_pixels(text: str) -> Pixels:
    """Reads a row format, such as `128`, `opencv:128` or `96x128,fit=pad,background=0`."""
    size, *settings = text.removeprefix("opencv:").split(",")
    try:
        options: dict[str, Any] = dict(setting.split("=") for setting in settings)
        if options.keys() - {"resample", "fit", "background"}:
            raise ValueError
        if (levels := options.get("background")) is not None:
            options["background"] = None if levels == "none" else list(map(int, levels.split("-")))
        sides = [int(side) for side in size.split("x")]
    except ValueError:
        raise OptionError(
            "pixels are written as 128, opencv:128 or 96x128, and may go on with ,resample= ,fit= "
            f"or ,background=; got {text!r}"
        ) from None
    make = Pixels.opencv if text.startswith("opencv:") else Pixels
    return make(sides[0] if len(sides) == 1 else sides, **options)


def _spread(name: str, given: Any, count: int) -> list[object]:
    """Reads one value for all `count` places, or one for each."""
    plain = given.tolist() if hasattr(given, "tolist") else given
    values = list(plain) if isinstance(plain, list | tuple) else [plain]
    if len(values) == count:
        return values
    # torchvision reads a size of `[n]` as the shorter side, so that form is ambiguous.
    if len(values) == 1 and not (name == "size" and isinstance(plain, list | tuple)):
        return values * count
    expected = "one value" if count == 1 else f"one value or {count}"
    raise OptionError(f"{name} takes {expected}; got {given!r}")
