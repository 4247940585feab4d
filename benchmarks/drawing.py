"""Drawing games: its share of a warm batch, and its growth with K."""

import math
from collections.abc import Iterator

import numpy as np

import refgame as rg
from refgame._loader.sampler import bind

from .measure import Figure, duration, race
from .workload import BATCH_SIZE, GAME, Setting, warmed

_SIZES = (4, 32, 128, 1024)


class Drawing:
    """Deals one block of batches after another, as a loader does."""

    def __init__(self, catalog: rg.Catalog, game: rg.Game) -> None:
        self._dealer, self._epoch = bind(game, catalog, 0, None), 0
        self.batches = max(1, 16_384 // (BATCH_SIZE * self._dealer.images_per_game))
        self._numbers = np.arange(self.batches * BATCH_SIZE).reshape(-1, BATCH_SIZE)

    def __call__(self) -> None:
        self._epoch += 1
        self._dealer.deal(self._epoch, self._numbers)


def run(setting: Setting) -> Iterator[Figure]:
    catalog = setting.open()
    drawing = Drawing(catalog, GAME)
    times = race({"drawing": drawing, "batch": warmed(setting, catalog)}, setting.rounds)
    shares = [100 * a / drawing.batches / b for a, b in zip(*times.values(), strict=True)]
    yield Figure("drawing's share of a warm batch, K = 3", shares, "%")

    labels = np.repeat(np.arange(2000), 10 + np.arange(2000) % 40)
    many = rg.Catalog.from_arrays(np.zeros((len(labels), 1)), labels)
    for rule in ("classes", "other_class", "any"):
        draws = {str(k): Drawing(many, rg.Game(k, distractors=rule)) for k in _SIZES}
        for k, seconds in race(draws, min(setting.rounds, 5)).items():
            steps = draws[k].batches * BATCH_SIZE * int(k) * math.log2(int(k))
            name = f"{rule}, K = {k}: a game's time / (K log2 K)"
            yield duration(name, [s / steps for s in seconds], "ns")
