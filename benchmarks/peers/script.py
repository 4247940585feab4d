"""What a peer is asked for, the steps that several peers share, and the check of their answers."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

import refgame as rg

Images = Iterator[tuple[torch.Tensor, torch.Tensor]]
"""Each step's senders and candidates, along one axis each."""
_IMAGES_IN_CACHE, _IMAGES_CHECKED, _CROP_ATTEMPTS = 4, 40, 10


@dataclass(frozen=True)
class Script:
    """Batches of games, each as one list of items: the senders, then the candidates."""

    root: Path
    paths: list[str]
    items: list[list[int]]
    batch_size: int
    pixels: rg.Pixels
    device: torch.device

    @classmethod
    def of(cls, root: Path, loader: rg.GameLoader) -> "Script":
        steps = loader.games // loader.batch_size
        numbers = np.arange(steps * loader.batch_size).reshape(steps, -1)
        sender, candidates, *_ = loader._dealer.deal(0, numbers)
        # A peer need not shuffle a pool.
        rest = sender if candidates.ndim == 2 else candidates.reshape(steps, -1)
        items, paths = np.hstack([sender, rest]), [str(root / key) for key in loader.catalog.keys]
        assert isinstance(loader.pixels, rg.Pixels)
        return cls(root, paths, items.tolist(), loader.batch_size, loader.pixels, loader.device)

    @property
    def size(self) -> int:
        return self.pixels.shape[-1]

    @property
    def stored_size(self) -> int:
        stored = self.pixels.augment and self.pixels.augment.stored_size
        return stored if isinstance(stored, int) else self.size

    @property
    def scaling(self) -> tuple[Any, Any]:
        """The mean and the deviation of each channel, in grey levels."""
        level = 255 / self.pixels.max_value if self.pixels.dtype.is_floating_point else 1
        mean, std = self.pixels.mean or 0.0, self.pixels.std or 1.0
        return np.broadcast_to(mean, 3) * level, np.broadcast_to(std, 3) * level

    def steps(self) -> Iterator[list[int]]:
        return (self.items[step % len(self.items)] for step in count())

    def read(self, item: int) -> Any:
        flags = cv2.IMREAD_COLOR_BGR if self.pixels.color == "bgr" else cv2.IMREAD_COLOR_RGB
        return cv2.imread(self.paths[item], flags)

    def stored(self, item: int) -> Any:
        return cv2.resize(self.read(item), (self.stored_size,) * 2)

    def views(self, items: list[int], read: Callable[[int], Any], out: Any = None) -> Any:
        """`[images, H, W, 3]` bytes: resized, or cropped and flipped."""
        out = np.empty((len(items), self.size, self.size, 3), np.uint8) if out is None else out
        places = defaultdict(list)
        for place, item in enumerate(items):
            places[item].append(place)
        for item, own in places.items():
            image = read(item)
            for place in own:
                self._write_view(image, out[place])
        return out

    def _write_view(self, image: Any, out: Any) -> None:
        if augment := self.pixels.augment:
            image = _random_crop(image, augment)
        cv2.resize(image, out.shape[:2], out)
        if augment and random.random() < augment.flip:
            cv2.flip(out, 1, out)

    def converted(self, batches: Iterator[torch.Tensor]) -> Images:
        """From `[images, H, W, 3]` bytes to the format that was asked for."""
        images = self._floats(batches) if self.pixels.dtype.is_floating_point else batches
        return (self.players(batch.to(self.device).permute(0, 3, 1, 2)) for batch in images)

    def _floats(self, batches: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
        """Into two buffers in turn."""
        shape = (len(self.items[0]), self.size, self.size * 3)
        mean, std = (torch.tensor(np.tile(values, self.size)) for values in self.scaling)
        shift, scale = (v.to(self.device, self.pixels.dtype) for v in (-mean / std, 1 / std))
        is_scaled = bool(mean.any() or (std != 1).any())
        # A few images at a time, so that the second pass over them stays in the CPU's cache.
        some = _IMAGES_IN_CACHE if is_scaled and self.device.type == "cpu" else shape[0]
        buffers = (self.buffer(shape, self.pixels.dtype) for _ in range(2))
        for levels, out in zip(batches, cycle(buffers)):
            levels = levels.to(self.device, non_blocking=True).view(shape)
            for start in range(0, len(out), some):
                part = out[start : start + some].copy_(levels[start : start + some])
                if is_scaled:
                    torch.addcmul(shift, part, scale, out=part)
            yield out.view(*shape[:2], -1, 3)

    def buffer(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """NumPy asks for huge pages, as refgame's buffers do."""
        memory = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
        return torch.from_numpy(memory).view(dtype).view(shape).to(self.device)

    def players(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return images[: self.batch_size], images[self.batch_size :]

    def check(self, step: int, batch: Any, error: float = 0) -> None:
        """A fast wrong answer does not count. `error` is the allowed mean, in grey levels."""
        (senders, candidates), items = batch, self.items[step % len(self.items)]
        assert (len(senders), len(senders) + len(candidates)) == (self.batch_size, len(items))
        # A sample of both players' images, as checking all would take longer than the timing.
        places = range(0, len(items), -(-len(items) // _IMAGES_CHECKED))
        every, items = [*senders, *candidates], [items[place] for place in places]
        images = torch.stack([every[place] for place in places]).cpu()
        assert images.dtype == self.pixels.dtype
        if self.root.is_file():
            assert np.array_equal(images, np.load(self.root, "r")[items])
            return
        mean, std = self.scaling
        levels = images.permute(0, 2, 3, 1).float().numpy() * std + mean
        whole = np.stack([cv2.resize(self.read(item), (self.size,) * 2) for item in items])
        assert levels.shape == whole.shape
        if self.pixels.augment:  # Each draws its own crops, which only resemble their photos.
            got, expected = levels.mean((1, 2)).ravel(), whole.mean((1, 2)).ravel()
            assert np.corrcoef(got, expected)[0, 1] > 0.3
            assert abs(got.mean() - expected.mean()) < 20
        else:
            assert np.abs(levels - whole).mean() <= error


def _random_crop(image: Any, augment: rg.Augment) -> Any:
    height, width = image.shape[:2]
    for _ in range(_CROP_ATTEMPTS if augment.crop else 0):
        area = height * width * random.uniform(*augment.crop or ())
        ratio = math.exp(random.uniform(*map(math.log, augment.ratio)))
        high, wide = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
        if high <= height and wide <= width:
            top, left = random.randint(0, height - high), random.randint(0, width - wide)
            return image[top : top + high, left : left + wide]
    return image
