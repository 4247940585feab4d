"""The peers that decode on every batch. All hand over uint8, and make floats last."""

import glob
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from refgame._system.limits import default_threads

from ..workload import read_with_opencv
from . import Script


def naive(script: Script) -> Iterator[torch.Tensor]:
    """Globs a class's folder for each image, and converts one image at a time."""
    for items in script.steps():
        batch = torch.empty(len(items), 3, script.size, script.size)
        for place, item in enumerate(items):
            path = script.paths[item]
            assert path in sorted(glob.glob(f"{glob.escape(os.path.dirname(path))}/*"))
            batch[place] = torch.from_numpy(read_with_opencv(path, script.size)).permute(2, 0, 1)
        yield batch


class _Files(Dataset[torch.Tensor]):
    def __init__(self, script: Script) -> None:
        self._script = script

    def __getitem__(self, item: int) -> torch.Tensor:
        image = read_with_opencv(self._script.paths[item], self._script.size)
        return torch.from_numpy(image).permute(2, 0, 1)


def data_loader(script: Script) -> Iterator[torch.Tensor]:
    loader = DataLoader(
        _Files(script),
        batch_sampler=script.steps(),
        num_workers=default_threads(),
        pin_memory=script.device.type == "cuda",
    )
    return script.floats(iter(loader))


def dali(script: Script) -> Iterator[torch.Tensor]:
    from nvidia.dali import Pipeline, fn, types

    gpu = script.device.index or 0 if script.device.type == "cuda" else None
    pipeline = Pipeline(len(script.items[0]), default_threads(), gpu)
    with pipeline:
        encoded, _ = fn.readers.file(files=[script.paths[i] for step in script.items for i in step])
        images = fn.decoders.image(
            encoded,
            device="cpu" if gpu is None else "mixed",
            output_type=types.BGR,
            jpeg_fancy_upsampling=True,
        )
        images = fn.resize(images, size=[script.size] * 2, antialias=False)
        pipeline.set_outputs(fn.crop_mirror_normalize(images, output_layout="CHW"))
    pipeline.build()
    while True:
        yield torch.utils.dlpack.from_dlpack(pipeline.run()[0].as_tensor())


def spdl(script: Script) -> Iterator[torch.Tensor]:
    from spdl.pipeline import PipelineBuilder

    # Whole batches on each thread: a task for each image was slower.
    def read(items: list[int]) -> torch.Tensor:
        images = np.stack([read_with_opencv(script.paths[item], script.size) for item in items])
        return torch.from_numpy(images).permute(0, 3, 1, 2)

    threads = default_threads()
    builder = PipelineBuilder().add_source(script.steps())
    builder = builder.pipe(read, concurrency=threads, output_order="input").add_sink(2)
    pipeline = builder.build(num_threads=threads)
    with pipeline.auto_stop():
        yield from script.floats(iter(pipeline))


PEERS: dict[str, tuple[str, Callable[[Script], Any]]] = {
    "DataLoader": ("torch", data_loader),
    "DALI": ("nvidia.dali", dali),
    "SPDL": ("spdl", spdl),
}
