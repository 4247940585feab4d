"""The share of a training step that the example's agents spend waiting for data."""

import importlib
import random
import time
from collections.abc import Iterator
from itertools import count

import torch

import refgame as rg
from refgame._cli.demo import naive_batch

from .measure import Figure
from .workload import ENDLESS, Setting

_BATCH_SIZE, _CANDIDATES, _STEPS = 32, 4, 10


def run(setting: Setting) -> Iterator[Figure]:
    example = importlib.import_module("examples.agents")  # mypy knows it as a script.
    catalog, chance, size = setting.open(), random.Random(0), example.SIZE
    options = {
        "game": rg.Game(_CANDIDATES),
        "batch_size": _BATCH_SIZE,
        "pixels": rg.Pixels.opencv(size),
    }
    sources: dict[str, Iterator[tuple[torch.Tensor, ...]]] = {
        "refgame": (batch[:3] for batch in setting.loader(catalog, games=ENDLESS, **options))
    }
    if catalog.layout == "paired":
        naive = (naive_batch(setting.root, chance, _BATCH_SIZE, _CANDIDATES, size) for _ in count())
        sources["the naive loop"] = naive
    agents = example.Agents().to(setting.device)
    optimizer = torch.optim.Adam(agents.parameters())
    shares: dict[str, list[float]] = {name: [] for name in sources}
    for _ in range(min(setting.rounds, 5)):
        for name, batches in sources.items():
            waited, began = 0.0, time.perf_counter()
            for _ in range(_STEPS):
                asked = time.perf_counter()
                sender, target, candidates = (tensor.to(setting.device) for tensor in next(batches))
                waited += time.perf_counter() - asked
                loss = torch.nn.functional.cross_entropy(agents(sender, candidates), target)
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                assert loss.isfinite()  # Which also waits for a GPU.
            shares[name].append(100 * waited / (time.perf_counter() - began))
    for name, values in shares.items():
        yield Figure(f"{name}: waiting for data", values, "%")
