"""A second run's start, on rows and features that the disk cache has kept."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import refgame as rg

from ..timing.measure import Figure, seconds_per_call, speedup
from ..timing.workload import MANY_ITEMS, Setting, play_epoch, small_files, wait_a_tick

_FLOATS = 512


def run(setting: Setting) -> Iterator[Figure]:
    items = setting.scaled(MANY_ITEMS)
    yield from _images(setting, setting.enlarged(items))
    # The files' size matters only to the first run, which is not timed.
    yield from _features(setting, small_files(setting, items))


def _images(setting: Setting, root: Path) -> Iterator[Figure]:
    play_epoch(setting.loader(setting.open(root, cache_dir=...)))
    wait_a_tick()
    first, warm = [], []
    for _ in range(2 * setting.rounds):
        with setting.loader(setting.open(root, cache_dir=...)) as loader:
            first.append(seconds_per_call(partial(play_epoch, loader), 0))
            warm.append(seconds_per_call(partial(play_epoch, loader), 0))
            assert loader.stats.decoded == 0
    yield speedup("a second run's first epoch / a warm one", first, warm)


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
        assert loader.stats.encoded == 0
        assert loader.stats.from_disk >= len(catalog)

    ours, theirs = [], []
    for _ in range(2 * setting.rounds):
        catalog = setting.open(root, cache_dir=...)
        ours.append(seconds_per_call(partial(first_batch, catalog), 0))
        theirs.append(seconds_per_call(partial(torch.load, saved), 0))
    yield speedup("the time to reopen kept features / torch.load's", theirs, ours)
