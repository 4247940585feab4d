"""The three workloads that the README's figures and the guard are about."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import refgame as rg

from ..peers.script import Script
from .workload import BATCH_SIZE, GAME, IMAGENET_PIXELS, PIXELS, POOL, Setting, imagenet_links

_WIDTH, _CLASSES = 2048, 32


class Headline(NamedTuple):
    name: str
    make_data: Callable[[Setting, int], Path]
    items: int
    """Enough for 300 MB of rows or more, which is far beyond a CPU's cache."""
    options: dict[str, Any]
    """For `GameLoader`."""
    step_seconds: float
    """How long its trainer is away between two batches."""

    def data(self, setting: Setting) -> Path:
        return self.make_data(setting, setting.scaled(self.items))


def _sketch_links(setting: Setting, items: int) -> Path:
    """Pairs of links to a sketch and its photo. A data set without sketches gives only photos."""
    catalog, root = setting.open(), setting.scratch / f"{items}-paired"
    sketches = catalog.items("sketch")
    if not len(sketches):
        return setting.enlarged(items)
    if not root.exists():
        photo_of = {catalog.instances[item]: item for item in catalog.items("photo")}
        originals = setting.scratch / f"{items}-paired-originals"
        originals.mkdir()
        for pair in range(items // 2):
            folder = root / f"class{pair % _CLASSES:02}"
            folder.mkdir(parents=True, exist_ok=True)
            sketch = sketches[pair % len(sketches)]
            for view, item in (("ske", sketch), ("img", photo_of[catalog.instances[sketch]])):
                # A copy of its own, since a new link changes a file's stamp.
                source = setting.root / catalog.keys[item]
                original = originals / str(item)
                if not original.exists():
                    shutil.copyfile(source, original)
                os.link(original, folder / f"{pair:06}_{view}{source.suffix}")
    return root


def _feature_file(setting: Setting, items: int) -> Path:
    file = setting.scratch / f"{items}-features.npy"
    if not file.exists():
        np.save(file, np.random.default_rng(0).random((items, _WIDTH), np.float32))
    return file


SKETCH = Headline(
    "sketch-64",
    _sketch_links,
    6400,
    {"game": GAME, "batch_size": BATCH_SIZE, "pixels": PIXELS},
    step_seconds=0.01,
)
IMAGENET = Headline(
    "imagenet-128",
    imagenet_links,
    3072,
    {"game": POOL, "batch_size": 128, "pixels": IMAGENET_PIXELS},
    step_seconds=0.05,
)
FEATURES = Headline(
    "features-128",
    _feature_file,
    51_200,
    {"game": rg.Game(20, distractors="any"), "batch_size": 128, "pixels": rg.Pixels()},
    step_seconds=0.005,
)
HEADLINES = (SKETCH, IMAGENET, FEATURES)


def check_batch(headline: Headline, root: Path, catalog: rg.Catalog, batch: rg.Batch) -> None:
    """By the same check as a peer's."""
    items = [batch.info[name].flatten() for name in ("sender_index", "candidate_index")]
    paths, pixels = [str(root / key) for key in catalog.keys], headline.options["pixels"]
    script = Script(
        root, paths, [torch.cat(items).tolist()], len(batch.target), pixels, batch.target.device
    )
    script.check(0, (batch.sender, batch.candidates.view(-1, *batch.sender.shape[1:])))
