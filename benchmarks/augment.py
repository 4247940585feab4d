"""Augmenting sketch-64 from 160 px stored images, against FFCV and a `DataLoader`."""

from collections.abc import Iterator
from dataclasses import replace

import refgame as rg

from .measure import Figure, race_prefetchers, rate, speedup
from .peers import Script, installed
from .peers.decoded import CROP, HUE, JITTER, ffcv, jittering_data_loader
from .workload import BATCH_SIZE, SIZE, Setting, Trainer, second_run

_STORED = 160
CROP_AND_FLIP = rg.Augment(stored_size=_STORED, crop=CROP, flip=0.5)
WITH_JITTER = replace(CROP_AND_FLIP, brightness=JITTER, contrast=JITTER, saturation=JITTER, hue=HUE)


def run(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open()
    script = Script.of(setting, setting.root, setting.loader(catalog, games=100 * BATCH_SIZE))
    trainers = {
        "crop and flip": second_run(setting, pixels=rg.Pixels.opencv(augment=CROP_AND_FLIP)),
        "with jitter": second_run(setting, pixels=rg.Pixels.opencv(augment=WITH_JITTER)),
        "DataLoader": Trainer(script.batches(jittering_data_loader(script, _STORED))),
    }
    if installed("ffcv"):
        trainers["FFCV"] = Trainer(script.batches(ffcv(script, setting.scratch, crop_from=_STORED)))
    times = race_prefetchers(trainers, setting.rounds, calls=16)
    usual = setting.loader(catalog).batch(0).candidates.mean()
    for name, trainer in trainers.items():
        # Each draws its own crops, so only their kind can be checked.
        images = trainer.batch.candidates
        assert images.shape[2:] == (3, SIZE, SIZE)
        assert 0.7 < images.mean() / usual < 1.3
        yield rate(name, times[name], BATCH_SIZE)
    for ours, theirs in (("crop and flip", "FFCV"), ("with jitter", "DataLoader")):
        if theirs in times:
            yield speedup(f"{ours} / {theirs}", times[ours], times[theirs])
