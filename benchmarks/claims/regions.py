"""Regions: a first epoch against a torch `Dataset`, and the cost of opening many boxes."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import refgame as rg

from ..timing.measure import Figure, in_new_process, race, rate, speedup
from ..timing.workload import POOL, Setting, imagenet_links

_SIZE, _BATCH_SIZE, _WORKERS = 128, 32, 2
_SCENES, _BOXES_OF_A_SCENE = 200, 7  # COCO has about 7.
_MANY_SCENES = 10_000


class _Crops(Dataset[torch.Tensor]):
    """Opens the scene for each box."""

    def __init__(self, folder: Path, regions: rg.Catalog) -> None:
        self._paths = [folder / key for key in regions.columns["scene"]]
        self._boxes = regions.columns["bbox"].tolist()

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        x, y, width, height = self._boxes[index]
        crop = Image.open(self._paths[index]).convert("RGB").crop((x, y, x + width, y + height))
        levels = np.array(crop.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR))
        return torch.from_numpy(levels).permute(2, 0, 1) / 255


def run(setting: Setting) -> Iterator[Figure]:
    """With `--coco`, on those annotations. Else on random boxes in imagenet-128's photos."""
    scenes = setting.scaled(_SCENES)
    path = setting.coco or _annotate(imagenet_links(setting, scenes), scenes * _BOXES_OF_A_SCENE)
    yield from _first_epoch(setting, path)
    yield from _opening(setting)


def _first_epoch(setting: Setting, path: Path) -> Iterator[Figure]:
    regions = setting.open(path)
    folder = next(up for up in path.parents if (up / regions.columns["scene"][0]).exists())
    crops = _Crops(folder, regions)
    rows = regions.load(rg.Pixels(_SIZE), device="cpu")
    error = max((rows[item] - crops[item]).abs().max().item() for item in range(len(crops))) * 255
    assert round(error) <= 2, f"a region is {error} levels from Pillow's crop"
    yield Figure("the largest difference from Pillow", [round(error)], "levels")
    caches = (setting.scratch / f"regions-{number}" for number in range(setting.rounds))

    def ours() -> None:
        """Opens them too, and fills an empty disk cache."""
        catalog = setting.open(path, cache_dir=next(caches), threads=_WORKERS)
        loader = setting.loader(catalog, game=POOL, batch_size=_BATCH_SIZE, pixels=rg.Pixels(_SIZE))
        for _ in loader:
            pass
        loader.close()

    def theirs() -> None:
        for batch in DataLoader(crops, _BATCH_SIZE, shuffle=True, num_workers=_WORKERS):
            batch.to(setting.device)

    times = race({"refgame": ours, "Dataset": theirs}, setting.rounds, seconds=0)
    for name, seconds in times.items():
        yield rate(f"first epoch: {name}", seconds, len(regions), "regions/s")
    yield speedup("first epoch: refgame / Dataset", *times.values())


def _opening(setting: Setting) -> Iterator[Figure]:
    root = setting.scratch / "tiny" / "images"
    root.mkdir(parents=True)
    Image.new("RGB", (640, 480)).save(root / "0.png")
    for number in range(1, setting.scaled(_MANY_SCENES)):
        (root / f"{number}.png").hardlink_to(root / "0.png")
    for count in map(setting.scaled, (250_000, 1_000_000)):
        path = in_new_process(partial(_annotate, root, count))
        first, again, megabytes = in_new_process(_open_twice, path)
        yield Figure(f"{count:,} boxes: opening", [first], "s")
        yield Figure(f"{count:,} boxes: opening again", [again], "s")
        yield Figure(f"{count:,} boxes: the peak of memory grows by", [megabytes], "MB")


def _open_twice(path: Path) -> tuple[float, float, float]:
    open_catalog = rg.Catalog.open  # This imports the library.
    before = _peak_kilobytes()
    moments = [time.perf_counter()]
    for _ in range(2):
        open_catalog(path)
        moments.append(time.perf_counter())
    kilobytes = _peak_kilobytes() - before
    first, again = np.diff(moments)
    return first, again, kilobytes / 1000


def _peak_kilobytes() -> int:
    """Linux only. `getrusage` would begin with the parent's peak, which may hide this one's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def _annotate(root: Path, count: int) -> Path:
    """A file in COCO's format beside `root`, with so many random boxes in no order."""
    keys = rg.Catalog.open(root, cache_dir=None).keys
    sizes = np.array([Image.open(root / key).size for key in keys])
    chance = np.random.default_rng(0)
    scenes = chance.permutation(count) % len(keys)
    boxes = chance.uniform(0.05, 0.5, (count, 4)) * np.tile(sizes[scenes], 2)
    listed = enumerate(zip(scenes.tolist(), boxes.round(2).tolist(), strict=True))
    data = {
        "images": [{"id": n, "file_name": f"{root.name}/{key}"} for n, key in enumerate(keys)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(80)],
        "annotations": [
            {"id": n, "image_id": scene, "category_id": n % 80, "bbox": box, "iscrowd": 0}
            for n, (scene, box) in listed
        ],
    }
    path = root.with_name(f"boxes-{count}.json")
    path.write_text(json.dumps(data))
    return path
