"""A second run's start, on rows and features that the disk cache has kept."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import refgame as rg

from .measure import Figure, duration, seconds_per_call, speedup
from .workload import Setting, wait_a_tick

_ITEMS = 20_000
_FLOATS = 512


def run(setting: Setting) -> Iterator[Figure]:
    root = setting.enlarged(_ITEMS)
    yield from _images(setting, root)
    yield from _features(setting, root)


def _images(setting: Setting, root: Path) -> Iterator[Figure]:
    _epoch(setting.loader(setting.open(root, cache_dir=...)))
    wait_a_tick()
    first, warm = [], []
    for _ in range(setting.rounds):
        with setting.loader(setting.open(root, cache_dir=...)) as loader:
            first.append(seconds_per_call(partial(_epoch, loader), 0))
            warm.append(seconds_per_call(partial(_epoch, loader), 0))
            assert loader.stats.decoded == 0
    yield speedup(f"a first epoch on {_ITEMS:,} kept images / a warm one", first, warm)


def _features(setting: Setting, root: Path) -> Iterator[Figure]:
    """From an open catalog to the first batch, by which time all features have been checked."""
    pixels = rg.Pixels.opencv(8)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, _FLOATS)).eval()
    saved = setting.scratch / "features.pt"
    features = rg.Features(model, pixels=pixels)
    torch.save(setting.open(root, cache_dir=...).load(features, device="cpu"), saved)
    wait_a_tick()

    def first_batch(catalog: rg.Catalog) -> None:
        loader = setting.loader(catalog, pixels=rg.Features(model, pixels=pixels))
        next(iter(loader))
        assert (loader.stats.encoded, loader.stats.from_disk >= _ITEMS) == (0, True)

    ours, theirs = [], []
    for _ in range(setting.rounds):
        catalog = setting.open(root, cache_dir=...)
        ours.append(seconds_per_call(partial(first_batch, catalog), 0))
        theirs.append(seconds_per_call(partial(torch.load, saved), 0))
    yield duration(f"{_ITEMS:,} kept features of {_FLOATS} floats", ours, "ms")
    yield speedup("that time / torch.load's", theirs, ours)


def _epoch(loader: rg.GameLoader) -> None:
    for _ in loader:
        pass
