"""First epochs with default options, each beside a peer that does the least that it can."""

import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import torch

import refgame as rg
from refgame._runtime.limits import default_threads

from .headlines import IMAGENET, SKETCH, Headline
from .measure import Figure, race, rate, speedup
from .peers.decoded import cached_tensor
from .peers.script import Script
from .workload import POOL, Setting, large_photos, read_with_opencv

_MOST_ROUNDS, _ITEMS_PER_TASK = 5, 16
_SMALL_SIDE = 32


def _small_files(setting: Setting, items: int) -> Path:
    """PNG files of CIFAR's size, made from the large photos."""
    root = setting.scratch / "small-files"
    if not root.exists():
        photos = large_photos(setting)
        keys = setting.open(photos).keys
        (root / "photos").mkdir(parents=True)
        for number, key in enumerate(keys):
            photo = read_with_opencv(photos / key, 8 * _SMALL_SIDE)
            small = cv2.resize(photo, (_SMALL_SIDE,) * 2, interpolation=cv2.INTER_AREA)
            cv2.imwrite(str(root / "photos" / f"{number:06}.png"), small)
    return Setting(root, setting.scratch / "small", setting.device, setting.rounds).enlarged(items)


SMALL = Headline(
    "32 px files",
    _small_files,
    20_000,
    {"game": POOL, "batch_size": 128, "pixels": rg.Pixels(_SMALL_SIDE)},
    step_seconds=0,
)


def _bare_pool(script: Script) -> None:
    """Reads with OpenCV and resizes with torch's antialiasing. It keeps nothing."""

    def resize(start: int) -> None:
        for item in range(start, min(start + _ITEMS_PER_TASK, len(script.paths))):
            image = torch.from_numpy(script.read(item))[None].permute(0, 3, 1, 2)
            size = (script.stored_size,) * 2
            torch.nn.functional.interpolate(image, size, mode="bilinear", antialias=True)

    with ThreadPoolExecutor(default_threads()) as pool:
        list(pool.map(resize, range(0, len(script.paths), _ITEMS_PER_TASK)))


def _cached_tensor(script: Script) -> None:
    for _ in islice(cached_tensor(script), len(script.items)):
        pass


def run(setting: Setting) -> Iterator[Figure]:
    yield from _compare(setting, IMAGENET, "a bare pool", _bare_pool)
    yield from _compare(setting, SMALL, "a bare pool", _bare_pool)
    yield from _compare(setting, SKETCH, "a cached tensor", _cached_tensor)


def _compare(
    setting: Setting, headline: Headline, peer: str, run_peer: Callable[[Script], None]
) -> Iterator[Figure]:
    root, cache = headline.data(setting), setting.scratch / "cold-cache"
    script = Script.of(root, setting.loader(setting.open(root), **headline.options))

    def first_epoch(cache: Path | None) -> None:
        catalog = setting.open(root, cache_dir=cache)
        with setting.loader(catalog, **headline.options) as loader:
            for _ in loader:
                pass
            assert loader.stats.decoded == len(catalog)

    contenders: dict[str, Callable[[], object]] = {
        peer: partial(run_peer, script),
        "a first epoch with no disk cache": partial(first_epoch, None),
        "a first epoch": partial(first_epoch, cache),
    }
    rounds = []
    for _ in range(min(setting.rounds, _MOST_ROUNDS)):
        rounds.append(race(contenders, 1, seconds=0))
        shutil.rmtree(cache)
        os.sync()
    times = {name: [one[name][0] for one in rounds] for name in contenders}
    yield rate(f"{headline.name}: {peer}", times[peer], len(script.paths), "images/s")
    for name in list(times)[1:]:
        yield speedup(f"{headline.name}: {name} / {peer}", times[name], times[peer])
