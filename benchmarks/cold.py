"""Where the time of sketch-64's first epoch goes, beside a pool that only reads and resizes."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from .headlines import SKETCH
from .measure import Figure, race, rate, speedup
from .peers.decoded import cached_tensor, decoded
from .peers.script import Script
from .workload import Setting


def run(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open(root := SKETCH.data(setting))
    script = Script.of(root, loader := setting.loader(catalog))
    peer = "a cached tensor's first epoch"

    def first_epoch(cache: Path | None) -> None:
        with setting.loader(setting.open(root, cache_dir=cache)) as loader:
            for _ in loader:
                pass
            assert loader.stats.decoded == len(catalog)

    cache, bare = setting.scratch / "cold-cache", "a bare OpenCV pool"
    contenders: dict[str, Callable[[], object]] = {
        bare: partial(decoded, script),
        peer: lambda: sum(1 for _ in islice(cached_tensor(script), len(loader))),
        "a first epoch, with no disk cache": partial(first_epoch, None),
        "a first epoch": partial(first_epoch, cache),
    }
    rounds = []
    for _ in range(min(setting.rounds, 5)):
        rounds.append(race(contenders, 1, seconds=0))
        shutil.rmtree(cache)
        os.sync()
    times = {name: [one[name][0] for one in rounds] for name in contenders}
    yield rate(bare, times[bare], len(catalog), "images/s")
    for name in list(times)[1:]:
        yield speedup(f"{name} / {bare}", times[name], times[bare])
