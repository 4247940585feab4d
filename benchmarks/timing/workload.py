"""What the suites share: their data, their loaders, and a trainer that only takes batches.

Unless told otherwise, a loader plays sketch-64: 64 games of one sketch and 3 photos, at 128 px.
The guard runs this file on older commits too, so it uses only refgame's public names.
"""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

import refgame as rg

BATCH_SIZE, CANDIDATES, SIZE = 64, 3, 128
GAME = rg.Game(CANDIDATES)
PIXELS = rg.Pixels.opencv(SIZE)
ENDLESS = 10**12
POOL = rg.Game(distractors="batch")
IMAGENET_PIXELS = rg.Pixels(
    224,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    augment=rg.Augment(stored_size=256, crop=(0.08, 1.0), flip=0.5),
)
CROP_AND_FLIP = rg.Augment(stored_size=160, crop=(0.08, 1.0), flip=0.5)
WITH_JITTER = replace(CROP_AND_FLIP, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)
SMALL_SIDE = 32
# Suites that need a large set share this size, so that one disk cache serves them all.
MANY_ITEMS = 20_000


@dataclass(frozen=True)
class Setting:
    root: Path
    scratch: Path
    device: torch.device
    rounds: int
    small: bool = False
    """Asks for a run that only shows that the code works."""
    photos: Path | None = None
    """Large photos for imagenet-128. Without them, some are made from `root`."""
    coco: Path | None = None
    """A file of COCO's boxes. Without it, boxes are drawn at random."""

    def scaled(self, items: int) -> int:
        """Fewer in a small run."""
        return items // 20 if self.small else items

    def open(self, root: Path | None = None, **options: Any) -> rg.Catalog:
        options.setdefault("cache_dir", None)
        return rg.Catalog.open(root or self.root, **options)

    def loader(self, catalog: rg.Catalog, **options: Any) -> rg.GameLoader:
        size = 4 if self.small else BATCH_SIZE
        options = {"game": GAME, "batch_size": size, "pixels": PIXELS, **options}
        return rg.GameLoader(catalog, **{"device": self.device, **options})

    def enlarged(self, items: int) -> Path:
        """Class folders that link to the same images over and over."""
        root = self.scratch / f"{items}-items"
        if not root.exists():
            # Copies of its own, since a new link changes a file's stamp.
            originals = shutil.copytree(
                self.root, self.scratch / f"{items}-originals", copy_function=shutil.copyfile
            )
            for inner, _, _ in os.walk(originals):
                os.chmod(inner, 0o755)
            keys = self.open().keys
            per_class = min(500, items // 4)  # Even a small set must have classes for a game.
            for item in range(items):
                folder, key = root / f"class{item // per_class:05}", keys[item % len(keys)]
                if item % per_class == 0:
                    folder.mkdir(parents=True)
                os.link(originals / key, folder / f"image_{item:08}{Path(key).suffix}")
        return root


def large_photos(setting: Setting) -> Path:
    """The data set's photos at ImageNet's usual 500 x 375 px, with grain for its 110 kB a file.

    Files that are that large already, such as ImageNet's own, stay as they are.
    """
    if setting.photos:
        return setting.photos
    if np.mean([(setting.root / key).stat().st_size for key in setting.open().keys]) > 80_000:
        return setting.root
    root, chance = setting.scratch / "large-photos", np.random.default_rng(0)
    if not root.exists():
        aside = setting.scratch / "drawing" / "photos"
        aside.mkdir(parents=True, exist_ok=True)
        grain = chance.normal(0, 11, (375, 500, 1))
        keys = [key for key in setting.open().keys if "_ske." not in key]
        for number, key in enumerate(keys):
            image = cv2.resize(read_with_opencv(setting.root / key, 256), (500, 375)) + grain
            cv2.imwrite(str(aside / f"{number:06}.jpg"), image.clip(0, 255).astype(np.uint8))
        aside.parent.rename(root)
    return root


def imagenet_links(setting: Setting, items: int) -> Path:
    """The files of imagenet-128."""
    photos = replace(setting, root=large_photos(setting), scratch=setting.scratch / "large")
    return photos.enlarged(items)


def small_files(setting: Setting, items: int) -> Path:
    """PNG files of CIFAR's size, made from the large photos."""
    root = setting.scratch / "small-files"
    if not root.exists():
        photos = large_photos(setting)
        (root / "photos").mkdir(parents=True)
        for number, key in enumerate(setting.open(photos).keys):
            photo = read_with_opencv(photos / key, 8 * SMALL_SIDE)
            small = cv2.resize(photo, (SMALL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
            cv2.imwrite(str(root / "photos" / f"{number:06}.png"), small)
    return replace(setting, root=root, scratch=setting.scratch / "small").enlarged(items)


class Trainer:
    """Takes batches as a training loop does: each is held until the next has arrived."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches

    def __call__(self) -> None:
        self.batch = next(self._batches)


def play_epoch(loader: rg.GameLoader) -> None:
    for _ in loader:
        pass


def warmed(setting: Setting, catalog: rg.Catalog, **options: Any) -> Trainer:
    """A trainer on a loader whose images are all decoded."""
    play_epoch(setting.loader(catalog, **options))
    return Trainer(iter(setting.loader(catalog, games=ENDLESS, **options)))


def wait_a_tick() -> None:
    """The disk cache trusts a file only once the file system's clock has moved past its writing."""
    time.sleep(0.05)


def second_run(setting: Setting, root: Path | None = None, **options: Any) -> Trainer:
    """A warm trainer with default options, whose images an earlier run has decoded."""
    play_epoch(setting.loader(setting.open(root, cache_dir=...), **options))
    wait_a_tick()
    return warmed(setting, setting.open(root, cache_dir=...), **options)


def read_with_opencv(path: Path | str, size: int = SIZE) -> Any:
    image = cv2.imread(str(path))
    assert image is not None, path
    return cv2.resize(image, (size, size))


def check_pixels(batch: rg.Batch, root: Path, catalog: rg.Catalog, tolerance: float = 0) -> None:
    """A fast wrong answer does not count."""
    items = batch.info["candidate_index"].flatten().tolist()
    for item, image in zip(items, batch.candidates.flatten(0, 1).cpu(), strict=True):
        expected = read_with_opencv(root / catalog.keys[item], image.shape[-1])
        assert (
            image.permute(1, 2, 0).float() - torch.from_numpy(expected)
        ).abs().max() <= tolerance
