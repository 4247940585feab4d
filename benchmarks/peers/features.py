"""The peers that play on an array file of features."""

from itertools import cycle

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from .script import Images, Script


def index_select(script: Script) -> Images:
    """Into two buffers in turn, from an array that is loaded whole."""
    rows = torch.from_numpy(np.load(script.root)).to(script.device)
    buffers = [script.buffer((len(script.items[0]), *rows.shape[1:]), rows.dtype) for _ in range(2)]
    for items, out in zip(cycle(torch.tensor(script.items, device=rows.device)), cycle(buffers)):
        yield script.players(torch.index_select(rows, 0, items, out=out))


class _Rows(Dataset[torch.Tensor]):
    def __init__(self, rows: torch.Tensor) -> None:
        self._rows = rows

    def __getitem__(self, items: list[int]) -> torch.Tensor:
        return self._rows[items]


def data_loader(script: Script) -> Images:
    """A batch in one indexing, and no workers, whose copies would cost more than they save."""
    rows = _Rows(torch.from_numpy(np.load(script.root)).to(script.device))
    return map(script.players, DataLoader(rows, batch_size=None, sampler=script.steps()))
