"""What each of the soak's processes does. A fault ends it, with the reason in its log."""

import os
import random
import runpy
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from types import FrameType
from typing import Any

import torch

import refgame as rg

from .truth import KEYS, SIZE, Truth

Beat = Callable[[str], None]
"""Tells the supervisor that one more of something has been done."""
_PIXELS = rg.Pixels.opencv(SIZE)
_FORKS_PER_BATCH = 0.02


def serve(beat: Beat, folder: Path, port: int) -> None:
    flags = [f"--pixels=opencv:{SIZE}", "--device=cpu", "--host=127.0.0.1", f"--port={port}"]
    _run_command("refgame_service", f"soak={folder / 'steady'}", *flags)


def build(beat: Beat, folder: Path) -> None:
    flags = [f"--pixels=opencv:{SIZE}", "--device=cpu"]
    while True:
        _run_command("refgame", "cache", "build", str(folder / "changing"), *flags)
        beat("cache builds")


def train(beat: Beat, folder: Path, urls: list[str], seed: int, plant: Callable[[], Any]) -> None:
    """Plays a few epochs on one new catalog after another, local and served by turns."""
    plant()
    signal.signal(signal.SIGINT, _interrupt_the_loader)
    chance = random.Random(seed)
    for turn in count():
        options: dict[str, Any] = {"memory": chance.choice([0, "1MB", "1GB"]), "threads": 2}
        truth = Truth(root := folder / ("steady" if turn % 3 == 2 else "changing"))
        if root.name == "steady":
            options |= chance.choice([{}, {"cache_dir": None}])
            catalog = rg.Catalog.connect(urls, "soak", timeout=1, **options)
        else:
            catalog = rg.Catalog.open(root, **options)
        assert list(catalog.keys) == KEYS, "wrong keys"
        size = chance.choice([7, 16, 50])
        loader = rg.GameLoader(catalog, rg.Game(3), size, pixels=_PIXELS, device="cpu", seed=turn)
        for _ in range(chance.randint(1, 3)):
            _play(iter(loader), [], truth, beat, lambda: chance.random() < _FORKS_PER_BATCH)


def _play(
    batches: Iterator[rg.Batch],
    senders: list[int],
    truth: Truth,
    beat: Beat,
    wants_fork: Callable[[], bool],
) -> None:
    while True:
        try:
            batch = next(batches, None)
        except KeyboardInterrupt:
            beat("interrupts inside the loader")
            continue
        if batch is None:
            break
        _check(batch, truth)
        senders += batch.info["sender_index"].tolist()
        beat("batches checked")
        if wants_fork():
            _in_child(partial(_play, batches, senders, truth, lambda _: None, bool))
            beat("forks")
    assert sorted(senders) == list(range(len(KEYS))), "a game was lost or repeated"


def _check(batch: rg.Batch, truth: Truth) -> None:
    for side, images in (("sender", batch.sender), ("candidate", batch.candidates)):
        items, labels = (batch.info[f"{side}_{what}"].flatten() for what in ("index", "class"))
        for item, label, image in zip(items, labels, images.flatten(0, -4).numpy(), strict=True):
            assert KEYS[item].startswith(f"class{label}/"), f"a wrong label for {KEYS[item]}"
            truth.check(KEYS[item], image)
    right = batch.info["candidate_class"] == batch.info["sender_class"][:, None]
    assert right[torch.arange(len(right)), batch.target].all(), "a wrong target"


def _in_child(work: Callable[[], None]) -> None:
    torch.ones(1 << 17).sum()  # As a trainer's step does, this starts torch's threads.
    if not (child := os.fork()):
        try:
            torch.ones(1 << 17).sum()
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "a forked child failed"


def _interrupt_the_loader(_: int, frame: FrameType | None) -> None:
    """Ctrl-C, but only inside `next`, so that the checks themselves stay whole."""
    if any(caller.f_code.co_name == "__next__" and _is_ours(caller) for caller in _stack(frame)):
        raise KeyboardInterrupt


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("refgame.")


def _run_command(module: str, *arguments: str) -> None:
    sys.argv = [module, *arguments]
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
