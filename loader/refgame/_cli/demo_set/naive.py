"""How these games are commonly fed: glob, read and resize on every batch."""

import glob
import os
import random
from pathlib import Path

import cv2
import torch


def naive_batch(
    root: Path, chance: random.Random, batch_size: int, candidates: int, size: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Sketches, targets and photos from a folder in the paired layout."""
    classes = sorted(entry.path for entry in os.scandir(root) if entry.is_dir())
    sketches = torch.empty(batch_size, 3, size, size)
    photos = torch.empty(batch_size, candidates, 3, size, size)
    targets = [chance.randrange(candidates) for _ in range(batch_size)]
    for game, target in enumerate(targets):
        for place, folder in enumerate(chance.sample(classes, candidates)):
            path = chance.choice(sorted(glob.glob(f"{glob.escape(folder)}/*_img.jpg")))
            photos[game, place] = _load(path, size)
            if place == target:
                sketches[game] = _load(path.removesuffix("_img.jpg") + "_ske.jpg", size)
    return sketches, torch.tensor(targets), photos


def _load(path: str, size: int) -> torch.Tensor:
    if (image := cv2.imread(path)) is None:
        raise OSError(f"cannot read {path}")
    return torch.from_numpy(cv2.resize(image, (size, size))).permute(2, 0, 1)
