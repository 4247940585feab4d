"""The workload sketch-64: 64 games of one sketch and 3 photos, at 128 px."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import torch

import refgame as rg
from refgame._system.stamps import wait_a_tick

BATCH_SIZE, CANDIDATES, SIZE = 64, 3, 128
GAME = rg.Game(CANDIDATES)
PIXELS = rg.Pixels.opencv(SIZE)
ENDLESS = 10**12


@dataclass(frozen=True)
class Setting:
    root: Path
    scratch: Path
    device: torch.device
    rounds: int

    def open(self, root: Path | None = None, **options: Any) -> rg.Catalog:
        options.setdefault("cache_dir", None)
        return rg.Catalog.open(root or self.root, **options)

    def loader(self, catalog: rg.Catalog, **options: Any) -> rg.GameLoader:
        options = {"game": GAME, "batch_size": BATCH_SIZE, "pixels": PIXELS, **options}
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
            for item in range(items):
                folder, key = root / f"class{item // 500:05}", keys[item % len(keys)]
                if item % 500 == 0:
                    folder.mkdir(parents=True)
                os.link(originals / key, folder / f"image_{item:08}{Path(key).suffix}")
        return root


class Trainer:
    """Takes batches as a training loop does: each is held until the next has arrived."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches

    def __call__(self) -> None:
        self.batch = next(self._batches)


def warmed(setting: Setting, catalog: rg.Catalog, **options: Any) -> Trainer:
    """A trainer on a loader whose images are all decoded."""
    for _ in setting.loader(catalog, **options):
        pass
    return Trainer(iter(setting.loader(catalog, games=ENDLESS, **options)))


def second_run(setting: Setting, root: Path | None = None, **options: Any) -> Trainer:
    """A warm trainer with default options, whose images an earlier run has decoded."""
    for _ in setting.loader(setting.open(root, cache_dir=...), **options):
        pass
    wait_a_tick()
    return warmed(setting, setting.open(root, cache_dir=...), **options)


def fill_limit(batch: rg.Batch, sets: int = 2) -> Trainer:
    """Writes a constant to buffers of the batch's size, and does nothing else.

    A loader needs two sets, since the trainer still holds one. A single set stays partly in the
    CPU's cache, which no loader that leaves its batches intact can match.
    """
    buffers = [(batch.sender.clone(), batch.candidates.clone()) for _ in range(sets)]

    def fills() -> Iterator[object]:
        while True:
            for sender, candidates in buffers:
                yield sender.fill_(1), candidates.fill_(1)

    return Trainer(fills())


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
