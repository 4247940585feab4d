"""Other loaders, each set up to give the same games as refgame.

The games are drawn beforehand, so a peer pays nothing for them.
"""

import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path

import numpy as np
import torch

import refgame as rg

from ..workload import Setting


def installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


@dataclass(frozen=True)
class Script:
    """Batches of games, each as one list of items: the senders, then the candidates."""

    paths: list[str]
    items: list[list[int]]
    batch_size: int
    size: int
    device: torch.device

    @classmethod
    def of(cls, setting: Setting, root: Path, loader: rg.GameLoader) -> "Script":
        items = []
        for step in range(len(loader)):
            numbers = np.arange(loader.batch_size)[None] + step * loader.batch_size
            deal = loader._dealer.deal(0, numbers)
            items.append([*deal.sender.ravel().tolist(), *deal.candidates.ravel().tolist()])
        paths = [str(root / key) for key in loader.catalog.keys]
        assert isinstance(loader.pixels, rg.Pixels)
        return cls(paths, items, loader.batch_size, loader.pixels.shape[-1], setting.device)

    def steps(self) -> Iterator[list[int]]:
        return (self.items[step % len(self.items)] for step in count())

    def floats(self, images: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
        """Converts into one reused buffer, which is faster than users commonly have it."""
        out = torch.empty((len(self.items[0]), 3, self.size, self.size), device=self.device)
        return (out.copy_(batch.to(self.device, non_blocking=True)) for batch in images)

    def batches(self, images: Iterator[torch.Tensor]) -> Iterator[rg.Batch]:
        """Names a peer's `[images, 3, H, W]` as refgame would, so that they can be checked."""
        size = self.batch_size
        infos = [{"candidate_index": torch.tensor(items[size:])} for items in self.items]
        for info, batch in zip(cycle(infos), images):
            batch = batch.to(self.device, non_blocking=True)
            yield rg.Batch(
                batch[:size], batch[:0], batch[size:].view(size, -1, *batch.shape[1:]), info
            )
