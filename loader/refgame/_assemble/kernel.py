"""The interface of all kernels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import torch

from .._pixels import Pixels
from .._system.buffers import BufferPool

# Pillow's weights for red, green and blue, in 65,536ths.
GRAY_WEIGHTS = (19595, 38470, 7471)


class Part(NamedTuple):
    """Output image `places[i]` comes from `rows[slots[i]]`. Without places, from the first on."""

    rows: torch.Tensor
    slots: torch.Tensor
    places: torch.Tensor | None = None


class Assembler(ABC):
    name: ClassVar[str]

    @abstractmethod
    def assemble(
        self, parts: Sequence[Part], shape: tuple[int, ...], params: torch.Tensor | None = None
    ) -> torch.Tensor:
        """A new tensor of `[*shape, ...]`. Each place is in one part, and has a row of `params`."""

    def begin(
        self, parts: Sequence[Part], shape: tuple[int, ...], params: torch.Tensor | None
    ) -> Callable[[], torch.Tensor] | None:
        """Starts `assemble` in the background, if it can, and gives a call that finishes it."""
        return None


class Kernel(Assembler):
    """Computes `(level / divisor - mean) / std` in float32, and rounds to the output's type.

    All kernels give the same bits, and those of torchvision's `ToTensor` and `Normalize`. That
    takes true division: multiplying by a rounded reciprocal changes half of the 256 values.
    """

    def __init__(self, pixels: Pixels, device: torch.device) -> None:
        self.pixels = pixels
        self.device = device
        self.buffers = BufferPool() if device.type == "cpu" else None
        channels, *size = pixels.shape
        self._image_shape = (*size, channels) if pixels.channels_last else (channels, *size)

    @abstractmethod
    def write(self, parts: Sequence[Part], out: torch.Tensor, params: torch.Tensor | None) -> None:
        """Fills `out`, which is contiguous: `[..., H, W, C]` if channels are last."""

    def assemble(
        self, parts: Sequence[Part], shape: tuple[int, ...], params: torch.Tensor | None = None
    ) -> torch.Tensor:
        out = self._allocate(shape)
        self.write(parts, out, params)
        return self._channels_first(out)

    def _allocate(self, shape: tuple[int, ...]) -> torch.Tensor:
        if self.buffers:
            return self.buffers.lease(shape + self._image_shape, self.pixels.dtype)
        return torch.empty(shape + self._image_shape, dtype=self.pixels.dtype, device=self.device)

    def _channels_first(self, out: torch.Tensor) -> torch.Tensor:
        return out.movedim(-1, -3) if self.pixels.channels_last else out


class Scaling(NamedTuple):
    """The steps from a grey level to a float. `None` is a step that would change nothing."""

    divisor: float | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None

    @classmethod
    def of(cls, pixels: Pixels) -> "Scaling":
        mean, std = (v if isinstance(v, tuple) else None for v in (pixels.mean, pixels.std))
        return cls(None if pixels.max_value == 255 else 255 / pixels.max_value, mean, std)
