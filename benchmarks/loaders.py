"""Every loader on the same games of each headline workload, in a new process each time."""

import importlib
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from refgame._runtime.stamps import wait_a_tick

from .headlines import FEATURES, HEADLINES, IMAGENET, SKETCH, Headline, check_batch
from .limits import StreamingLimit
from .measure import (
    Figure,
    duration,
    in_new_process,
    race,
    rate,
    seconds_per_call,
    speedup,
    waits_after_steps,
)
from .peers.roster import DECODED, DECODING, ON_FEATURES, Peer, PeerTrainer, at_hand
from .peers.script import Script
from .processes import cpu_seconds, shared_out_bytes
from .workload import ENDLESS, Setting, Trainer

OURS, WITHOUT_CACHE, LIMIT = "refgame", "refgame, no disk cache", "The streaming limit"
_PEERS = {
    SKETCH.name: (*DECODED, *DECODING),
    IMAGENET.name: (*DECODED, *DECODING),
    FEATURES.name: ON_FEATURES,
}
_MOST_ROUNDS = 3
# A peer may have made this many while the system wrote its files back.
_BATCHES_AHEAD = 10
# Even, since workers finish their batches in pairs.
_LEAST_BATCHES, _LEAST_SECONDS = 8, 0.6


class Start(NamedTuple):
    """Seconds from the end of the imports."""

    first_batch: float
    epoch: float


class Warm(NamedTuple):
    """Seconds for each batch after the first epoch, and the memory then."""

    seconds: float
    wait: float
    cpu: float
    memory: int


class Trial(NamedTuple):
    setting: Setting
    headline: Headline
    script: Script
    steps: int
    """In an epoch."""


def run(setting: Setting) -> Iterator[Figure]:
    for headline in HEADLINES:
        for figure in _compare(setting, headline):
            yield Figure(f"{headline.name}: {figure.name}", figure.values, figure.unit)


def _compare(setting: Setting, headline: Headline) -> Iterator[Figure]:
    catalog, size = setting.open(root := headline.data(setting)), headline.options["batch_size"]
    steps = len(setting.loader(catalog, **headline.options))
    loader = setting.loader(catalog, games=max(100, steps) * size, **headline.options)
    trial = Trial(setting, headline, Script.of(root, loader), steps)
    peers, limit = at_hand(_PEERS[headline.name]), StreamingLimit(setting.device)
    contenders: dict[str, Peer | None] = {OURS: None} | {peer.name: peer for peer in peers}

    first, second = defaultdict[str, list[Start]](list), defaultdict[str, list[Start]](list)
    warm, limits = defaultdict[str, list[Warm]](list), []
    for _ in range(min(setting.rounds, _MOST_ROUNDS)):
        limits += race({LIMIT: limit}, 1, _LEAST_SECONDS)[LIMIT]
        for name, peer in contenders.items():
            with tempfile.TemporaryDirectory(dir=setting.scratch) as cache:
                # Most runs of refgame find a disk cache, so that is what it is timed on.
                if runs_twice := not peer and root.is_dir():
                    first[name].append(in_new_process(_first_epoch, trial, peer, Path(cache)))
                    wait_a_tick()
                start, later = in_new_process(_whole_run, trial, peer, Path(cache))
            (second if runs_twice else first)[name].append(start)
            warm[name].append(later)
            if runs_twice:
                first[WITHOUT_CACHE].append(in_new_process(_first_epoch, trial, None, None))

    yield rate(f"{LIMIT}: warm", limit.seconds_for(loader.batch(0), limits), size)
    for name, runs in warm.items():
        yield rate(f"{name}: warm", [one.seconds for one in runs], size)
        yield duration(f"{name}: wait in a step", [one.wait for one in runs], "ms")
        yield duration(f"{name}: CPU time for a batch", [one.cpu for one in runs], "ms")
        yield Figure(f"{name}: memory", [one.memory / 1e6 for one in runs], "MB")
    for whose, starts in (("", first), ("a second run's ", second)):
        for name, own in starts.items():
            yield rate(f"{name}: {whose}first epoch", [one.epoch for one in own], steps * size)
            yield duration(f"{name}: {whose}first batch", [one.first_batch for one in own], "s")
    for kind, times in {
        "warm": {name: [one.seconds for one in runs] for name, runs in warm.items()},
        "first epoch": {name: [one.epoch for one in runs] for name, runs in first.items()},
    }.items():
        medians = {peer.name: statistics.median(times[peer.name]) for peer in peers}
        best = min(medians, key=medians.__getitem__)
        for name in [name for name in times if name not in medians]:
            yield speedup(f"{kind}, {name} / the best peer, {best}", times[name], times[best])


def _first_epoch(trial: Trial, peer: Peer | None, cache: Path | None) -> Start:
    return _start(trial, peer, cache)[0]


def _start(
    trial: Trial, peer: Peer | None, cache: Path | None
) -> tuple[Start, Callable[[], None], Callable[[], None], int]:
    """The times, the trainer, the check of its last batch, and the memory before it."""
    setting, headline, script, steps = trial
    importlib.import_module(peer.module if peer else "refgame")
    before, began = shared_out_bytes(), time.perf_counter()
    trainer: Callable[[], None]
    if peer and cache:
        trainer = theirs = PeerTrainer(peer, script, cache)
        check = theirs.check
    else:
        catalog = setting.open(script.root, cache_dir=cache)
        trainer = ours = Trainer(iter(setting.loader(catalog, games=ENDLESS, **headline.options)))

        def check() -> None:
            check_batch(headline, script.root, catalog, ours.batch)

    trainer()
    first_batch = time.perf_counter() - began
    for _ in range(steps - 1):
        trainer()
    return Start(first_batch, time.perf_counter() - began), trainer, check, before


def _whole_run(trial: Trial, peer: Peer | None, cache: Path) -> tuple[Start, Warm]:
    start, trainer, check, before = _start(trial, peer, cache)
    os.sync()  # Or writing a cache back would take the cores.
    seconds_per_call(trainer, _LEAST_SECONDS / 4, _BATCHES_AHEAD)
    seconds = seconds_per_call(trainer, _LEAST_SECONDS, _LEAST_BATCHES)
    step = trial.headline.step_seconds
    count, began = max(_LEAST_BATCHES, int(_LEAST_SECONDS / (step + seconds))), cpu_seconds()
    wait = statistics.mean(waits_after_steps(trainer, step, count))
    warm = Warm(seconds, wait, (cpu_seconds() - began) / count, shared_out_bytes() - before)
    check()
    return start, warm
