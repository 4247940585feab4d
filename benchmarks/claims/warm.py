"""A second run's warm batches, against the streaming limit, and as uint8 against a tensor."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from ..peers.roster import CACHED_TENSOR, PeerTrainer
from ..peers.script import Script
from ..timing.headlines import SKETCH, check_batch
from ..timing.limits import StreamingLimit
from ..timing.measure import Figure, race, speedup
from ..timing.workload import PIXELS, Setting, check_pixels, second_run

# Many short rounds, since a virtual machine's share of the memory changes by the second.
_ROUNDS_EACH, _SECONDS = 8, 0.06


def run(setting: Setting) -> Iterator[Figure]:
    yield _against_the_limit(setting)
    yield _as_bytes(setting)


def _against_the_limit(setting: Setting) -> Figure:
    root = SKETCH.data(setting)
    ours = second_run(setting, root, **SKETCH.options)
    limit = StreamingLimit(setting.device)
    times = race({"ours": ours, "limit": limit}, _ROUNDS_EACH * setting.rounds, _SECONDS)
    check_batch(SKETCH, root, setting.open(root), ours.batch)
    at_the_limit = limit.seconds_for(ours.batch, times["limit"])
    return speedup("sketch-64 / the streaming limit", times["ours"], at_the_limit)


def _as_bytes(setting: Setting) -> Figure:
    root = SKETCH.data(setting)
    catalog = setting.open(root)
    options = SKETCH.options | {"pixels": replace(PIXELS, dtype=torch.uint8)}
    ours = second_run(setting, root, **options)
    script = Script.of(root, setting.loader(catalog, games=2 * len(catalog), **options))
    theirs = PeerTrainer(CACHED_TENSOR, script, setting.scratch)
    times = race({"ours": ours, "theirs": theirs}, _ROUNDS_EACH * setting.rounds, _SECONDS)
    check_pixels(ours.batch, root, catalog)
    theirs.check()
    return speedup("sketch-64 as uint8 / a cached tensor", times["ours"], times["theirs"])
