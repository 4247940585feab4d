"""`compat.get_batch_random`, against a loop that globs and decodes as `utils_dreamer` does."""

import random
from collections.abc import Iterator
from itertools import count
from types import SimpleNamespace

from refgame import compat
from refgame._cli.demo import naive_batch

from .measure import Figure, race, rate, speedup
from .workload import BATCH_SIZE, CANDIDATES, SIZE, Setting, Trainer


def run(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open()
    if catalog.layout != "paired":
        print("  skipped: it needs the paired layout")
        return
    classes, chance = catalog.classes, random.Random(0)
    opt = SimpleNamespace(
        data_root=setting.root,
        batch_size=BATCH_SIZE,
        game_size=CANDIDATES + 1,
        cuda=setting.device.type == "cuda",
    )
    ours = Trainer(compat.get_batch_random(opt, classes) for _ in count())
    naive = Trainer(
        naive_batch(setting.root, chance, BATCH_SIZE, CANDIDATES, SIZE) for _ in count()
    )

    first = race({"ours": ours, "naive": naive}, rounds=1, seconds=0)
    for _ in range(100):
        ours()
    times = race({"ours": ours, "naive": naive}, setting.rounds)
    yield rate("the naive loop", times["naive"], BATCH_SIZE)
    yield speedup("get_batch_random, warm / the naive loop", times["ours"], times["naive"])
    yield speedup("get_batch_random, first call / the naive loop's", first["ours"], first["naive"])
