"""SimCLR's recipe on the original photos, against torchvision."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import refgame as rg
from refgame._games.dice import Dice
from refgame._loader.augment_draws import draw_params
from refgame._loader.players import boxes_of, crop_seeds
from refgame._runtime.limits import default_threads

from ..peers import installed, simclr
from ..timing.headlines import IMAGENET
from ..timing.measure import Figure, race, rate, speedup
from ..timing.workload import IMAGENET_PIXELS, POOL, Setting

_POOL_SIZE, _CHECKED = 64, 24
# Each of a DataLoader's workers makes whole batches, so all get the same number.
_BATCHES = 2 * default_threads()
_CROP = rg.Augment(stored_size="original", crop=(0.08, 1.0))
_STEPS: dict[str, Any] = {"flip": 0.5, "brightness": 0.8, "contrast": 0.8, "saturation": 0.8}
_STEPS |= {"hue": 0.2, "gray": 0.2, "blur": 0.5}
_RECIPE = {"jitter": 0.8, **_STEPS}
SIMCLR = replace(IMAGENET_PIXELS, augment=replace(_CROP, **_RECIPE))


def run(setting: Setting) -> Iterator[Figure]:
    root = IMAGENET.data(setting)
    catalog = setting.open(root)
    paths, games = [root / key for key in catalog.keys], _BATCHES * _POOL_SIZE
    options = {"game": POOL, "batch_size": _POOL_SIZE, "games": games}
    loaders = {"refgame": setting.loader(catalog, pixels=SIMCLR, **options)}
    if installed("torchvision"):
        largest = max(_differences(setting, catalog, paths))
        yield Figure("the largest difference from torchvision", [largest], "levels")
        loaders["torchvision"] = simclr.data_loader(paths, SIMCLR, _POOL_SIZE, _BATCHES)
    else:
        print("  torchvision is not installed")

    def one_pass(loader: Any) -> None:
        for batch in loader:
            for view in (batch.sender, batch.candidates) if isinstance(batch, rg.Batch) else batch:
                assert view.to(setting.device).shape == (_POOL_SIZE, *SIMCLR.shape)

    # Whole passes, so that neither works ahead in the other's turn. The first starts the workers.
    passes = {name: partial(one_pass, loader) for name, loader in loaders.items()}
    raced = race(passes, 1 + setting.rounds, seconds=0)
    times = {name: seconds[1:] for name, seconds in raced.items()}
    yield rate("crops from the original", times["refgame"], games)
    if "torchvision" in times:
        yield speedup(
            "crops from the original / torchvision", times["refgame"], times["torchvision"]
        )


def _differences(setting: Setting, catalog: rg.Catalog, paths: list[Path]) -> Iterator[float]:
    """From torchvision's functions with the same parameters: each step alone, and then all."""

    def senders(**steps: Any) -> tuple[torch.Tensor, list[int]]:
        pixels = rg.Pixels(SIMCLR.size, max_value=255, augment=replace(_CROP, **steps))
        options = {"game": POOL, "batch_size": _CHECKED, "pixels": pixels, "decoder": "opencv"}
        batch = setting.loader(catalog, **options).batch(0)
        return batch.sender.cpu(), batch.info["sender_index"].tolist()

    def largest(name: str, got: torch.Tensor, expected: list[torch.Tensor], most: float) -> float:
        error = (got - torch.stack(expected)).abs().max().item()
        assert error <= most, f"{name} is {error} levels from torchvision's"
        return error

    # The senders' dice in the first batch of seed 0.
    dice = Dice.seeded(0).fork("augment").fork(0).fork(0).fork(np.arange(_CHECKED)).fork(0)
    rows, items = senders()
    sizes = np.array([_size(paths[item]) for item in items])
    boxes = boxes_of({0: _CROP}, crop_seeds(dice, 0), sizes).tolist()
    crops = [
        simclr.resized_crop(paths[i], box, SIMCLR) for i, box in zip(items, boxes, strict=True)
    ]
    yield largest("crop", rows, crops, most=2)

    cases = {name: {name: strength} for name, strength in _STEPS.items()}
    for name, steps in (cases | {"all after the crop": _RECIPE}).items():
        draws = draw_params(replace(SIMCLR, augment=rg.Augment(**steps)), dice).tolist()
        expected = [
            simclr.after_the_crop(*one, SIMCLR) * 255 for one in zip(rows, draws, strict=True)
        ]
        got, _ = senders(**steps)
        assert not torch.equal(got, rows)
        yield largest(name, got, expected, most=1)


def _size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.height, image.width
