"""A frozen encoder's outputs, in place of pixels."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import torch

from ._augment import Augment
from ._errors import OptionError
from ._options import instance_of, whole
from ._pixels import Pixels


@dataclass(frozen=True, eq=False)
class Features:
    """What a frozen model makes of each image. It goes wherever a `Pixels` goes.

    Each item is encoded once, before the first batch, and kept as decoded images are.

    Args:
        model: A module or any callable, from images `[N,C,H,W]` to one tensor `[N,...]`. It runs
            on its own device, in evaluation mode and without gradients.
        pixels: The model's preprocessing, as from `Pixels.from_config`.
        name: Stands for what refgame cannot see of the model, such as a file that it reads. Such
            a model's features are kept only under a name. Change it when that part changes.
        dtype: The type to keep and deliver features in. By default, the model's.
        batch_size: The images in one call of the model.

    Example:
        encoder = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 16, stride=16), torch.nn.Flatten())
        features = rg.Features(encoder, rg.Pixels(64), dtype=torch.float16)
        catalog = rg.Catalog.open("refgame-demo/data")
        loader = rg.GameLoader(catalog, rg.Game(4), 32, pixels=features)
    """

    model: Callable[[torch.Tensor], torch.Tensor] = field(repr=False)
    pixels: Pixels
    _: KW_ONLY
    name: str | None = None
    dtype: torch.dtype | None = None
    batch_size: int = 64

    def __post_init__(self) -> None:
        if isinstance(self.model, type) or not callable(self.model):
            raise OptionError(f"model must be a module or a callable; got {self.model!r}")
        instance_of("pixels", self.pixels, Pixels)
        if self.pixels.augment not in (None, Augment()):
            raise OptionError(
                "an image is encoded only once, so its first random draw would be kept for good: "
                "leave out augment, or pass these pixels to the loader and encode in each step"
            )
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise OptionError(f"name must be a text; got {self.name!r}")
        if self.dtype is not None:
            instance_of("dtype", self.dtype, torch.dtype)
        whole("batch_size", self.batch_size, 1)


def pixels_of(name: str, wanted: Pixels | Features) -> Pixels:
    """The `Pixels` of an option that may be either a `Pixels` or a `Features`."""
    if not isinstance(wanted, Pixels | Features):
        raise OptionError(f"{name} must be a Pixels or a Features; got {wanted!r}")
    return wanted.pixels if isinstance(wanted, Features) else wanted
