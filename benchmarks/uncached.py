"""Decoding on every batch, with no memory and no disk cache, against peers that do the same."""

from collections.abc import Iterator

from .measure import Figure, race_prefetchers, rate, speedup
from .peers.roster import DECODING, PeerTrainer, at_hand
from .peers.script import Script
from .workload import BATCH_SIZE, ENDLESS, Setting, Trainer, check_pixels

# Large enough that nearby batches seldom share an image.
_ITEMS = 30_000


def run(setting: Setting) -> Iterator[Figure]:
    root = setting.enlarged(_ITEMS)
    catalog = setting.open(root, memory=0)
    script = Script.of(root, setting.loader(catalog, games=100 * BATCH_SIZE))
    ours = Trainer(iter(setting.loader(catalog, games=ENDLESS)))
    peers = {peer.name: PeerTrainer(peer, script, setting.scratch) for peer in at_hand(DECODING)}

    times = race_prefetchers({"refgame": ours, **peers}, min(setting.rounds, 3), calls=24)
    check_pixels(ours.batch, root, catalog)
    yield rate("refgame", times["refgame"], BATCH_SIZE)
    for name, trainer in peers.items():
        trainer.check()
        yield speedup(f"refgame / {name}", times["refgame"], times[name])
