"""Records with PIL images, against a `datasets.Dataset` that lists the same games' files."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import refgame as rg

from ..peers import installed
from ..timing.measure import Figure, race, speedup
from ..timing.workload import Setting, imagenet_links

_ITEMS, _BATCH_SIZE, _RECORDS = 1000, 16, 128
_GAME = rg.Game(4, distractors="any")


def run(setting: Setting) -> Iterator[Figure]:
    if not installed("datasets"):
        print("  datasets is not installed")
        return
    import datasets

    root = imagenet_links(setting, setting.scaled(_ITEMS))
    count = _BATCH_SIZE if setting.small else _RECORDS
    games = rg.GameDataset(setting.open(root), _GAME, games=count)
    records = list(rg.GameDataset(games.catalog, _GAME, games=count, images=None))
    files = {
        "sender": [str(root / record["sender_key"]) for record in records],
        "candidates": [[str(root / key) for key in one["candidate_keys"]] for one in records],
    }
    types = datasets.Features({"sender": datasets.Image(), "candidates": [datasets.Image()]})
    contenders = {"refgame": games, "datasets": datasets.Dataset.from_dict(files, types)}

    def one_pass(dataset: Any, order: list[int]) -> None:
        """As a `DataLoader` without workers asks."""
        for start in range(0, len(order), _BATCH_SIZE):
            for record in dataset.__getitems__(order[start : start + _BATCH_SIZE]):
                assert len(record["candidates"]) == 4

    for copies in (1, 8):
        order = [number // copies for number in range(count)]
        passes = {name: partial(one_pass, own, order) for name, own in contenders.items()}
        times = race(passes, setting.rounds, seconds=0)
        yield speedup(f"records, {copies} of each game / datasets", *times.values())
