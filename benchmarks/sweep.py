"""Warm speed with one thing changed from sketch-64 at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

import refgame as rg

from .headlines import SKETCH
from .limits import StreamingLimit, fill_limit
from .measure import Figure, race, race_prefetchers, rate, speedup
from .peers.roster import CACHED_TENSOR, FFCV_RAW, Peer, PeerTrainer, at_hand
from .peers.script import Script
from .workload import BATCH_SIZE, CANDIDATES, SIZE, Setting, check_pixels, second_run

_LIMIT = "the streaming limit"


class Case(NamedTuple):
    batch_size: int = BATCH_SIZE
    size: int = SIZE
    dtype: torch.dtype = torch.float32
    candidates: int = CANDIDATES


CASES = {
    "float16": Case(dtype=torch.float16),
    "uint8": Case(dtype=torch.uint8),
    "batches of 8": Case(batch_size=8),
    "batches of 512": Case(batch_size=512),
    "64 px": Case(size=64),
    "224 px": Case(size=224),
    "K = 128, batches of 8": Case(batch_size=8, candidates=128),
}


def run(setting: Setting) -> Iterator[Figure]:
    peers, limit = at_hand([CACHED_TENSOR, FFCV_RAW]), StreamingLimit(setting.device)
    for name, case in CASES.items():
        yield from _measure(setting, peers, limit, name, case)


def _measure(
    setting: Setting, peers: list[Peer], limit: StreamingLimit, name: str, case: Case
) -> Iterator[Figure]:
    catalog = setting.open(root := SKETCH.data(setting))
    game = rg.Game(
        case.candidates, distractors="classes" if case.candidates == CANDIDATES else "any"
    )
    pixels = rg.Pixels.opencv(case.size, dtype=case.dtype)
    options = {"game": game, "batch_size": case.batch_size, "pixels": pixels}
    loader = setting.loader(catalog, games=2 * len(catalog), **options)
    script, batch = Script.of(root, loader), loader.batch(0)
    ours = second_run(setting, root, **options)
    theirs = {peer.name: PeerTrainer(peer, script, setting.scratch) for peer in peers}
    rounds = min(setting.rounds, 3) if batch.candidates.nbytes > 10**8 else 2 * setting.rounds
    times = race({"refgame": ours, "fill_": fill_limit(batch), _LIMIT: limit}, rounds)
    times[_LIMIT] = limit.seconds_for(batch, times[_LIMIT])
    against_peers = race_prefetchers({"refgame": ours, **theirs}, min(rounds, 3), calls=4)
    check_pixels(ours.batch, root, catalog)
    for trainer in theirs.values():
        trainer.check()
    yield rate(name, times["refgame"], case.batch_size)
    for raced in (times, against_peers):
        for other in list(raced)[1:]:
            yield speedup(f"{name} / {other}", raced["refgame"], raced[other])
