"""imagenet-128 on 4.4 GB of packed rows with `memory="1GB"`, from the disk cache."""

import time
from collections.abc import Iterator
from pathlib import Path

from .measure import Figure, in_new_process, race, rate
from .packed import PACKED
from .processes import private_bytes
from .workload import ENDLESS, POOL, Setting, Trainer, imagenet_links

_ITEMS, _POOL_SIZE = 90_000, 128
_OPTIONS = {"game": POOL, "batch_size": _POOL_SIZE, "pixels": PACKED}


def run(setting: Setting) -> Iterator[Figure]:
    root = imagenet_links(setting, _ITEMS)
    yield rate("the first run's epoch", [in_new_process(_first_run, setting, root)], _ITEMS)

    before, began = private_bytes(), time.perf_counter()
    catalog = setting.open(root, memory="1GB", cache_dir=...)
    peak = max(private_bytes() for _ in setting.loader(catalog, **_OPTIONS))
    yield rate(
        "a second run's first epoch, which checks each row", [time.perf_counter() - began], _ITEMS
    )
    trainer = Trainer(iter(setting.loader(catalog, games=ENDLESS, **_OPTIONS)))
    yield rate("its later epochs", race({"": trainer}, setting.rounds, seconds=1)[""], _POOL_SIZE)
    yield Figure("its private memory", [(max(peak, private_bytes()) - before) / 1e6], "MB")

    # The last rows lie past 4 GiB.
    loader = setting.loader(catalog, **_OPTIONS)
    stats, last = loader.stats, len(loader) - 1
    assert stats.decoded == 0, stats
    assert stats.from_disk >= _ITEMS, stats
    decoded = setting.loader(setting.open(root), **_OPTIONS).batch(last)
    assert loader.batch(last, epoch=0).sender.equal(decoded.sender)


def _first_run(setting: Setting, root: Path) -> float:
    began = time.perf_counter()
    for _ in setting.loader(setting.open(root, memory="1GB", cache_dir=...), **_OPTIONS):
        pass
    return time.perf_counter() - began
