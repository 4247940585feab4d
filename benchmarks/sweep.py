"""Warm speed with one thing changed from sketch-64 at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

import refgame as rg

from .measure import Figure, race_prefetchers, rate, speedup
from .peers import Script, installed
from .peers.decoded import cached_tensor, ffcv
from .workload import (
    BATCH_SIZE,
    CANDIDATES,
    SIZE,
    Setting,
    Trainer,
    check_pixels,
    fill_limit,
    second_run,
)


class Case(NamedTuple):
    batch_size: int = BATCH_SIZE
    size: int = SIZE
    dtype: torch.dtype = torch.float32
    candidates: int = CANDIDATES


CASES = {
    "float32": Case(),
    "float16": Case(dtype=torch.float16),
    "uint8": Case(dtype=torch.uint8),
    "batches of 8": Case(batch_size=8),
    "batches of 1,024": Case(batch_size=1024),
    "64 px": Case(size=64),
    "224 px": Case(size=224),
    "K = 16": Case(candidates=16),
    "K = 128, batches of 8": Case(batch_size=8, candidates=128),
}


def run(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open()
    for name, case in CASES.items():
        yield from _measure(setting, catalog, name, case)


def _measure(setting: Setting, catalog: rg.Catalog, name: str, case: Case) -> Iterator[Figure]:
    game = rg.Game(
        case.candidates, distractors="classes" if case.candidates == CANDIDATES else "any"
    )
    pixels = rg.Pixels.opencv(case.size, dtype=case.dtype)
    options = {"game": game, "batch_size": case.batch_size, "pixels": pixels}
    loader = setting.loader(catalog, games=200 * case.batch_size, **options)
    script, batch = Script.of(setting, setting.root, loader), loader.batch(0)
    trainers = {"refgame": second_run(setting, None, **options)}
    if installed("ffcv"):
        trainers["FFCV"] = Trainer(script.batches(ffcv(script, setting.scratch, case.dtype)))
    else:
        trainers["a cached tensor"] = Trainer(script.batches(cached_tensor(script, case.dtype)))
    calls = max(4, min(200, 10**9 // batch.candidates.nbytes))
    rounds = min(setting.rounds, 3) if calls == 4 else setting.rounds
    times = race_prefetchers(trainers | {"fill_": fill_limit(batch)}, rounds, calls)
    for trainer in trainers.values():
        check_pixels(trainer.batch, setting.root, catalog)
    yield rate(name, times["refgame"], case.batch_size)
    for other in list(times)[1:]:
        yield speedup(f"{name} / {other}", times["refgame"], times[other])
