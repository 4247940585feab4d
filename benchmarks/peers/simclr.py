"""SimCLR's recipe in torchvision: as users run it, and step by step with given parameters."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler

import refgame as rg
from refgame._kernels.augmenting import Params
from refgame._runtime.limits import default_threads


class _TwoViews(Dataset[Any]):
    def __init__(self, paths: list[Path], transform: Any) -> None:
        self._paths, self._transform = paths, transform

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, item: int) -> tuple[torch.Tensor, torch.Tensor]:
        with Image.open(self._paths[item]) as file:
            image = file.convert("RGB")
        return self._transform(image), self._transform(image)


def data_loader(paths: list[Path], pixels: rg.Pixels, batch_size: int, batches: int) -> Any:
    """It decodes once for both views. Up to the blur, Pillow's images are faster than tensors."""
    from torchvision.transforms import v2

    recipe = pixels.augment or rg.Augment()
    jitter = v2.ColorJitter(recipe.brightness, recipe.contrast, recipe.saturation, recipe.hue)
    steps = [
        v2.RandomResizedCrop(pixels.size, recipe.crop, recipe.ratio),
        v2.RandomHorizontalFlip(recipe.flip),
        v2.RandomApply([jitter], recipe.jitter),
        v2.RandomGrayscale(recipe.gray),
        v2.PILToTensor(),
        v2.RandomApply([v2.GaussianBlur(_window(pixels), recipe.sigma)], recipe.blur),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(pixels.mean, pixels.std, inplace=True),
    ]
    views = _TwoViews(paths, v2.Compose(steps))
    sampler = RandomSampler(views, num_samples=batches * batch_size)
    workers = default_threads()
    return DataLoader(
        views, batch_size, sampler=sampler, num_workers=workers, persistent_workers=True
    )


def resized_crop(path: Path, box: list[int], pixels: rg.Pixels) -> torch.Tensor:
    from torchvision.transforms.v2 import functional

    with Image.open(path) as image:
        part = functional.resized_crop(image.convert("RGB"), *box, pixels.size, antialias=True)
    return functional.pil_to_tensor(part)  # type: ignore[no-any-return]


def after_the_crop(row: torch.Tensor, draws: list[float], pixels: rg.Pixels) -> torch.Tensor:
    """In floats from 0 to 1, so that nothing is rounded between the steps."""
    from torchvision.transforms.v2 import functional

    fields, image = len(Params._fields), row / 255
    params, taps = Params(*draws[:fields]), torch.tensor(draws[fields:], dtype=torch.float64)
    if params.x_step < 0:
        image = functional.horizontal_flip(image)
    image = functional.adjust_brightness(image, params.brightness)
    image = functional.adjust_contrast(image, params.contrast)
    image = functional.adjust_saturation(image, params.saturation)
    image = functional.adjust_hue(image, params.hue / 6)
    if params.gray:
        image = functional.rgb_to_grayscale(image, 3)
    if taps[1:].any():
        sigma = (0.5 / (taps[0] / taps[1]).log()).sqrt().item()
        image = functional.gaussian_blur(image, [_window(pixels)] * 2, [sigma] * 2)
    return image  # type: ignore[no-any-return]


def _window(pixels: rg.Pixels) -> int:
    return min(pixels.shape[1:]) // 10 | 1
