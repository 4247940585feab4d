"""First epochs with default options, against a bare pool of threads that keeps nothing."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

import refgame as rg
from refgame._runtime.limits import default_threads

from ..peers.script import Script
from ..timing.headlines import IMAGENET, Headline
from ..timing.measure import Figure, seconds_per_call, speedup
from ..timing.workload import MANY_ITEMS, POOL, SMALL_SIDE, Setting, play_epoch, small_files

_ITEMS_PER_TASK = 16
_SMALL = Headline(
    "32 px files",
    small_files,
    MANY_ITEMS,
    {"game": POOL, "batch_size": 128, "pixels": rg.Pixels(SMALL_SIDE)},
    step_seconds=0,
)


def run(setting: Setting) -> Iterator[Figure]:
    for headline in (IMAGENET, _SMALL):
        root = headline.data(setting)
        script = Script.of(root, setting.loader(setting.open(root), **headline.options))
        ours, theirs = [], []
        for _ in range(setting.rounds):
            theirs.append(seconds_per_call(partial(_bare_pool, script), 0))
            with tempfile.TemporaryDirectory(dir=setting.scratch) as cache:
                epoch = partial(_first_epoch, setting, headline, root, Path(cache))
                ours.append(seconds_per_call(epoch, 0))
        yield speedup(f"a first epoch of {headline.name} / a bare pool", ours, theirs)


def _first_epoch(setting: Setting, headline: Headline, root: Path, cache: Path) -> None:
    catalog = setting.open(root, cache_dir=cache)
    with setting.loader(catalog, **headline.options) as loader:
        play_epoch(loader)
        assert loader.stats.decoded == len(catalog)


def _bare_pool(script: Script) -> None:
    """Reads with OpenCV and resizes with torch's antialiasing. It keeps nothing."""

    def resize(start: int) -> None:
        for item in range(start, min(start + _ITEMS_PER_TASK, len(script.paths))):
            image = torch.from_numpy(script.read(item))[None].permute(0, 3, 1, 2)
            size = (script.stored_size,) * 2
            torch.nn.functional.interpolate(image, size, mode="bilinear", antialias=True)

    with ThreadPoolExecutor(default_threads()) as pool:
        list(pool.map(resize, range(0, len(script.paths), _ITEMS_PER_TASK)))
