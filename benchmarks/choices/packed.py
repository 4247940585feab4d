"""imagenet-128 with packed rows, in a quarter of the memory: its speed, and what is lost."""

import io
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

import refgame as rg

from ..timing.headlines import IMAGENET
from ..timing.measure import Figure, race_prefetchers, speedup
from ..timing.workload import IMAGENET_PIXELS, Setting, large_photos, warmed

_ROW_BYTES = 3 * 256 * 256
_MOST_COMPARED = 200


def run(setting: Setting) -> Iterator[Figure]:
    yield _speed(setting)
    yield from _losses(setting)


def _speed(setting: Setting) -> Figure:
    root = IMAGENET.data(setting)
    items = len(setting.open(root))
    whole = setting.open(root, memory=items * _ROW_BYTES)
    quarter = setting.open(root, memory=items * _ROW_BYTES // 4)
    packing = IMAGENET.options | {"pixels": replace(IMAGENET_PIXELS, packed=True)}
    trainers = {
        "exact": warmed(setting, whole, **IMAGENET.options),
        "packed": warmed(setting, quarter, **packing),
    }
    times = race_prefetchers(trainers, 2 * setting.rounds, calls=12)

    exact = setting.loader(whole, **IMAGENET.options)
    packed = setting.loader(quarter, **packing)
    assert (exact.batch(0).sender - packed.batch(0).sender).abs().mean() < 0.08
    assert packed.stats.decoded == items, "the packed rows did not fit"
    return speedup("packed rows / exact ones", times["packed"], times["exact"])


def _losses(setting: Setting) -> Iterator[Figure]:
    """On the photos at 224 px."""
    catalog = setting.open(large_photos(setting))
    items = catalog.items("photo")[:_MOST_COMPARED]
    pixels = rg.Pixels(224, dtype=torch.uint8)
    exact = catalog.load(pixels, items, device="cpu")
    packed = catalog.load(replace(pixels, packed=True), items, device="cpu")
    for kind, images in (("packed rows", packed), ("JPEG at quality 90", _as_jpegs(exact))):
        error = (images.float() - exact).abs().mean().item()
        yield Figure(f"the mean error of {kind}", [error], "levels")


def _as_jpegs(images: torch.Tensor) -> torch.Tensor:
    again = []
    for image in images.permute(0, 2, 3, 1).numpy():
        file = io.BytesIO()
        Image.fromarray(image).save(file, "JPEG", quality=90)
        again.append(np.asarray(Image.open(file)))
    return torch.from_numpy(np.stack(again)).permute(0, 3, 1, 2)
