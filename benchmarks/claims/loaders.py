"""Every loader on the same games of each headline workload, in a new process each time."""

import importlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from refgame._runtime.stamps import wait_a_tick

from ..peers.roster import (
    CACHED_TENSOR,
    DECODING,
    FFCV_JPEG,
    FFCV_NORMALIZING,
    FFCV_RAW,
    ON_FEATURES,
    Peer,
    PeerTrainer,
    at_hand,
)
from ..peers.script import Script
from ..timing.headlines import FEATURES, HEADLINES, IMAGENET, SKETCH, Headline, check_batch
from ..timing.measure import (
    Figure,
    Seconds,
    duration,
    in_new_process,
    rate,
    seconds_per_call,
    speedup,
    waits_after_steps,
)
from ..timing.processes import cpu_seconds, shared_out_bytes
from ..timing.workload import ENDLESS, Setting, Trainer

_OURS = "refgame"
_PEERS = {
    SKETCH.name: (CACHED_TENSOR, FFCV_RAW, FFCV_NORMALIZING, *DECODING),
    IMAGENET.name: (CACHED_TENSOR, FFCV_RAW, FFCV_JPEG, *DECODING),
    FEATURES.name: ON_FEATURES,
}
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


Runs = list[tuple[Start, Warm]]


def run(setting: Setting) -> Iterator[Figure]:
    for headline in HEADLINES:
        yield from _compare(setting, headline)


def _compare(setting: Setting, headline: Headline) -> Iterator[Figure]:
    trial = _trial(setting, headline)
    peers = {peer.name: peer for peer in at_hand(_PEERS[headline.name])}
    runs = {_OURS: [_run_ours(trial)]}
    for name, peer in peers.items():
        runs[name] = [_run_once(trial, peer)]

    # Slow peers would take most of the time, so only the best play the other rounds.
    measures = {"warm": _warm_seconds, "first epoch": _epoch_seconds}
    best = {}
    for kind, seconds in measures.items():
        times = {name: seconds(runs[name]) for name in peers}
        best[kind] = min(times, key=times.__getitem__)
    for _ in range(setting.rounds - 1):
        runs[_OURS].append(_run_ours(trial))
        for name in set(best.values()):
            runs[name].append(_run_once(trial, peers[name]))

    for name, own in runs.items():
        for figure in _columns(trial, own):
            yield replace(figure, name=f"{headline.name}: {name}", column=figure.name)
    for kind, seconds in measures.items():
        ours, theirs = seconds(runs[_OURS]), seconds(runs[best[kind]])
        yield speedup(f"{headline.name}, {kind} / the best peer", ours, theirs)


def _trial(setting: Setting, headline: Headline) -> Trial:
    root = headline.data(setting)
    catalog = setting.open(root)
    steps = len(setting.loader(catalog, **headline.options))
    games = max(100, steps) * headline.options["batch_size"]
    loader = setting.loader(catalog, games=games, **headline.options)
    return Trial(setting, headline, Script.of(root, loader), steps)


def _columns(trial: Trial, runs: Runs) -> Iterator[Figure]:
    size = trial.script.batch_size
    yield rate("Warm", _warm_seconds(runs), size)
    yield duration("Wait", [warm.wait for _, warm in runs], "ms")
    yield duration("CPU", [warm.cpu for _, warm in runs], "ms")
    yield Figure("Memory", [warm.memory / 1e6 for _, warm in runs], "MB")
    yield rate("First epoch", _epoch_seconds(runs), trial.steps * size)
    yield duration("First batch", [start.first_batch for start, _ in runs], "s")


def _warm_seconds(runs: Runs) -> Seconds:
    return [warm.seconds for _, warm in runs]


def _epoch_seconds(runs: Runs) -> Seconds:
    return [start.epoch for start, _ in runs]


def _run_once(trial: Trial, peer: Peer | None) -> tuple[Start, Warm]:
    with tempfile.TemporaryDirectory(dir=trial.setting.scratch) as cache:
        return in_new_process(_whole_run, trial, peer, Path(cache))


def _run_ours(trial: Trial) -> tuple[Start, Warm]:
    """Most runs find a disk cache, so the warm figures are those of a second run."""
    if trial.script.root.is_file():  # An array is never cached.
        return _run_once(trial, None)
    with tempfile.TemporaryDirectory(dir=trial.setting.scratch) as cache:
        start = in_new_process(_first_epoch, trial, Path(cache))
        wait_a_tick()
        _, warm = in_new_process(_whole_run, trial, None, Path(cache))
    return start, warm


def _first_epoch(trial: Trial, cache: Path) -> Start:
    return _start(trial, None, cache)[0]


def _start(
    trial: Trial, peer: Peer | None, cache: Path
) -> tuple[Start, Callable[[], None], Callable[[], None], int]:
    """The times, the trainer, the check of its last batch, and the memory before it."""
    setting, headline, script, steps = trial
    importlib.import_module(peer.module if peer else "refgame")
    before, began = shared_out_bytes(), time.perf_counter()
    trainer: Callable[[], None]
    if peer:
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
