"""Decoding on every batch, with no memory and no disk cache, against peers that do the same."""

from collections.abc import Iterator

from .measure import Figure, race_prefetchers, rate, speedup
from .peers import Script, installed
from .peers.decoding import PEERS
from .workload import BATCH_SIZE, ENDLESS, Setting, Trainer, check_pixels

# Large enough that nearby batches seldom share an image.
_ITEMS = 100_000


def run(setting: Setting) -> Iterator[Figure]:
    root = setting.enlarged(_ITEMS)
    catalog = setting.open(root, memory=0)
    script = Script.of(setting, root, setting.loader(catalog, games=100 * BATCH_SIZE))
    trainers = {"refgame": Trainer(iter(setting.loader(catalog, games=ENDLESS)))}
    for name, (module, peer) in PEERS.items():
        if installed(module):
            trainers[name] = Trainer(script.batches(peer(script)))
        else:
            print(f"  {name} is not installed")

    times = race_prefetchers(trainers, min(setting.rounds, 7), calls=24)
    for name, trainer in trainers.items():
        check_pixels(trainer.batch, root, catalog, tolerance=1 if name == "DALI" else 0)
        yield rate(name, times[name], BATCH_SIZE)
    for name in list(trainers)[1:]:
        yield speedup(f"refgame / {name}", times["refgame"], times[name])
