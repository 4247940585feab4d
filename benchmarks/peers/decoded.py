"""The peers that decode each image once, up front."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from refgame._runtime.limits import default_threads

from .script import Images, Script

_ITEMS_PER_TASK = 16
# FFCV takes new buffers for each epoch, so none may begin while it is timed.
_FFCV_EPOCH_STEPS = 1000


def decoded(script: Script) -> Any:
    """A bare OpenCV pool, which only reads and resizes."""
    rows = np.empty((len(script.paths), script.stored_size, script.stored_size, 3), np.uint8)

    def keep(start: int) -> None:
        for item in range(start, min(start + _ITEMS_PER_TASK, len(rows))):
            cv2.resize(script.read(item), rows.shape[1:3], rows[item])

    with ThreadPoolExecutor(default_threads()) as pool:
        list(pool.map(keep, range(0, len(rows), _ITEMS_PER_TASK)))
    return rows


def cached_tensor(script: Script) -> Images:
    """Everything in one tensor. A batch is `index_select`, or OpenCV's crops on all threads."""
    rows = decoded(script)
    if script.pixels.augment:
        return script.converted(_crops(script, rows))
    return script.converted(_selected(script, torch.from_numpy(rows).to(script.device)))


def _selected(script: Script, rows: torch.Tensor) -> Iterator[torch.Tensor]:
    def words(images: torch.Tensor) -> torch.Tensor:
        # On rows of over 32,768 elements, torch would wake its threads once for each row.
        return images.flatten(1).view(torch.int64)

    shape = (len(script.items[0]), *rows.shape[1:])
    # The trainer holds a buffer only if it gets bytes.
    count = 2 if script.pixels.dtype == torch.uint8 else 1
    buffers = [script.buffer(shape, torch.uint8) for _ in range(count)]
    for items, out in zip(cycle(torch.tensor(script.items, device=rows.device)), cycle(buffers)):
        torch.index_select(words(rows), 0, items, out=words(out))
        yield out


def _crops(script: Script, rows: Any) -> Iterator[torch.Tensor]:
    out = np.empty((len(script.items[0]), script.size, script.size, 3), np.uint8)
    threads = default_threads()
    with ThreadPoolExecutor(threads) as pool:
        for items in script.steps():
            parts = zip(np.array_split(items, threads), np.array_split(out, threads), strict=True)
            list(pool.map(lambda part: script.views(part[0], rows.__getitem__, part[1]), parts))
            yield torch.from_numpy(out)


class _Stored:
    def __init__(self, script: Script) -> None:
        self._script = script

    def __len__(self) -> int:
        return len(self._script.paths)

    def __getitem__(self, item: int) -> tuple[Any]:
        return (self._script.stored(item),)


def ffcv(script: Script, cache: Path, mode: str = "raw") -> Images:
    """It hands over bytes, since torch makes floats faster than `NormalizeImage` does."""
    return script.converted(_ffcv_batches(script, cache, mode))


def normalizing_ffcv(script: Script, cache: Path) -> Images:
    """With `NormalizeImage`, which leaves no work to the trainer's thread."""
    from ffcv.transforms import NormalizeImage

    batches = _ffcv_batches(script, cache, "raw", NormalizeImage(*script.scaling, np.float32))
    return (script.players(images.permute(0, 3, 1, 2)) for images in batches)


def _ffcv_batches(script: Script, cache: Path, mode: str, *last: object) -> Iterator[torch.Tensor]:
    """From a file of raw pixels, or of JPEGs of quality 90, which all cores write if it is new."""
    from ffcv import transforms
    from ffcv.fields import RGBImageField, decoders
    from ffcv.loader import Loader
    from ffcv.writer import DatasetWriter

    file = cache / f"{script.root.name}-{script.stored_size}-{mode}.beton"
    if not file.exists():
        field = RGBImageField(mode, jpeg_quality=90)
        writer = DatasetWriter(str(file), {"image": field}, num_workers=default_threads())
        writer.from_indexed_dataset(_Stored(script))
    steps = [decoders.SimpleRGBImageDecoder()]
    if augment := script.pixels.augment:
        size = (script.size,) * 2
        crop = decoders.RandomResizedCropRGBImageDecoder(size, augment.crop, augment.ratio)
        steps = [crop, transforms.RandomHorizontalFlip(augment.flip)]
    to_torch = [
        transforms.ToTensor(),
        transforms.ToDevice(script.device),
        transforms.ToTorchImage(),
    ]
    # NormalizeImage runs on whichever side of `ToDevice` it stands.
    steps += [*to_torch, *last] if script.device.type == "cuda" else [*last, *to_torch]
    loader = Loader(
        str(file),
        len(script.items[0]),
        num_workers=default_threads(),
        indices=np.tile(np.ravel(script.items), -(-_FFCV_EPOCH_STEPS // len(script.items))),
        pipelines={"image": steps},
    )
    while True:
        yield from (images.permute(0, 2, 3, 1) for (images,) in loader)
