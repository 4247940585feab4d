"""sketch-64 with crops, flips and colour jitter from 160 px images, against a `DataLoader`."""

from collections.abc import Iterator
from dataclasses import replace

import refgame as rg

from .headlines import SKETCH, check_batch
from .measure import Figure, race_prefetchers, rate, speedup
from .peers.roster import JITTERING, PeerTrainer
from .peers.script import Script
from .workload import BATCH_SIZE, PIXELS, Setting, second_run

CROP_AND_FLIP = rg.Augment(stored_size=160, crop=(0.08, 1.0), flip=0.5)
WITH_JITTER = replace(CROP_AND_FLIP, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)


def run(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open(root := SKETCH.data(setting))
    options = {"pixels": replace(PIXELS, augment=WITH_JITTER)}
    script = Script.of(root, setting.loader(catalog, games=100 * BATCH_SIZE, **options))
    ours = second_run(setting, root, **options)
    theirs = PeerTrainer(JITTERING, script, setting.scratch)
    times = race_prefetchers({"ours": ours, "theirs": theirs}, min(setting.rounds, 5), calls=16)
    check_batch(SKETCH._replace(options=options), root, catalog, ours.batch)
    theirs.check()
    yield rate("refgame", times["ours"], BATCH_SIZE)
    yield speedup("refgame / a DataLoader on decoded images", times["ours"], times["theirs"])
