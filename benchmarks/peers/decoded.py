"""The peers that start from decoded pixels."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch.utils.data import DataLoader, Dataset

import refgame as rg
from refgame._system.limits import default_threads

from ..workload import read_with_opencv
from . import Script

CROP, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
JITTER, HUE = 0.4, 0.1


def decoded(script: Script, size: int) -> Any:
    return np.stack([read_with_opencv(path, size) for path in script.paths])


def cached_tensor(script: Script, dtype: torch.dtype = torch.float32) -> Iterator[torch.Tensor]:
    """Everything in one tensor, and `t[idx].float()`."""
    cache = torch.from_numpy(decoded(script, script.size)).permute(0, 3, 1, 2).contiguous()
    cache = cache.to(script.device)
    return (cache[torch.tensor(items, device=cache.device)].to(dtype) for items in script.steps())


def ffcv(
    script: Script, scratch: Path, dtype: torch.dtype = torch.float32, crop_from: int | None = None
) -> Iterator[torch.Tensor]:
    """On raw pixels, left channels-last as it is fastest. With `crop_from`, it crops and flips."""
    from ffcv import transforms
    from ffcv.fields import RGBImageField, decoders
    from ffcv.loader import Loader
    from ffcv.writer import DatasetWriter

    stored = crop_from or script.size
    file = scratch / f"{len(script.paths)}-{stored}.beton"
    if not file.exists():
        writer = DatasetWriter(str(file), {"image": RGBImageField("raw")}, num_workers=1)
        writer.from_indexed_dataset([(image,) for image in decoded(script, stored)])
    steps = [decoders.SimpleRGBImageDecoder()]
    if crop_from:
        crop = decoders.RandomResizedCropRGBImageDecoder((script.size,) * 2, CROP, RATIO)
        steps = [crop, transforms.RandomHorizontalFlip()]
    to_floats = []
    if dtype != torch.uint8:
        kind = np.float32 if dtype == torch.float32 else np.float16
        to_floats = [transforms.NormalizeImage(np.zeros(3), np.ones(3), kind)]
    to_torch = [
        transforms.ToTensor(),
        transforms.ToDevice(script.device),
        transforms.ToTorchImage(),
    ]
    # NormalizeImage runs on whichever side of `ToDevice` it stands.
    steps += to_torch + to_floats if script.device.type == "cuda" else to_floats + to_torch
    loader = Loader(
        str(file),
        len(script.items[0]),
        num_workers=default_threads(),
        indices=[item for step in script.items for item in step],
        pipelines={"image": steps},
    )
    while True:
        # On the CPU, it hands float16 over as int16.
        yield from (images.view(dtype) for (images,) in loader)


class _Augmented(Dataset[torch.Tensor]):
    """Crops and flips with OpenCV and jitters with Pillow, which beats torchvision's tensors."""

    def __init__(self, images: Any, size: int) -> None:
        self._images, self._size = images, size

    def __getitem__(self, item: int) -> torch.Tensor:
        image = self._images[item]
        area, ratio = random.uniform(*CROP) * len(image) ** 2, random.uniform(*RATIO)
        height, width = (min(len(image), round((area * r) ** 0.5)) for r in (1 / ratio, ratio))
        top, left = (random.randint(0, len(image) - side) for side in (height, width))
        image = cv2.resize(image[top : top + height, left : left + width], (self._size,) * 2)
        picture = Image.fromarray(cv2.flip(image, 1) if random.random() < 0.5 else image)
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            picture = enhancer(picture).enhance(random.uniform(1 - JITTER, 1 + JITTER))
        hsv = cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2HSV_FULL)
        hsv[..., 0] += round(random.uniform(-HUE, HUE) * 255) % 256
        return torch.from_numpy(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)).permute(2, 0, 1)


def jittering_data_loader(script: Script, stored: int) -> Iterator[torch.Tensor]:
    images = _Augmented(decoded(script, stored), script.size)
    loader = DataLoader(images, batch_sampler=script.steps(), num_workers=default_threads())
    return script.floats(iter(loader))


def ffcv_jpeg(
    paths: list[str], scratch: Path, pixels: rg.Pixels, batch_size: int
) -> Iterator[torch.Tensor]:
    """imagenet-128 from JPEGs of quality 90 and at most 300 px, left channels-last.

    FFCV gives one crop for each index, so each photo stands twice in a batch.
    """
    from ffcv import transforms
    from ffcv.fields import RGBImageField, decoders
    from ffcv.loader import Loader
    from ffcv.writer import DatasetWriter

    class Photos:
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, item: int) -> tuple[Any]:
            return (np.asarray(Image.open(paths[item]).convert("RGB")),)

    file, field = str(scratch / "jpeg.beton"), RGBImageField("jpg", 300, jpeg_quality=90)
    writer = DatasetWriter(file, {"image": field}, num_workers=default_threads())
    writer.from_indexed_dataset(Photos())
    mean, std = (255 * np.array(values) for values in (pixels.mean, pixels.std))
    steps = [
        decoders.RandomResizedCropRGBImageDecoder(pixels.shape[1:], CROP, RATIO),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(mean, std, np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    order = np.random.default_rng(0).permutation(len(paths)).repeat(2)
    loader = Loader(
        file,
        2 * batch_size,
        num_workers=default_threads(),
        indices=order,
        pipelines={"image": steps},
    )
    while True:
        yield from (images for (images,) in loader)
