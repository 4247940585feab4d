"""The peers that decode on every batch. All hand over bytes, and make floats last."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from refgame._runtime.limits import default_threads

from .script import Images, Script


class _Batches(Dataset[torch.Tensor]):
    def __init__(self, make: Callable[[list[int]], Any]) -> None:
        self._make = make

    def __getitems__(self, items: list[int]) -> list[torch.Tensor]:
        return list(torch.from_numpy(self._make(items)))


def in_workers(script: Script, make: Callable[[list[int]], Any]) -> Images:
    loader = DataLoader(
        _Batches(make),
        batch_sampler=script.steps(),
        num_workers=default_threads(),
        pin_memory=script.device.type == "cuda",
    )
    return script.converted(iter(loader))


def data_loader(script: Script) -> Images:
    """With OpenCV, which is faster than torchvision's transforms."""
    return in_workers(script, lambda items: script.views(items, script.read))


def dali(script: Script) -> Images:
    from nvidia.dali import Pipeline, fn, types

    gpu = script.device.index or 0 if script.device.type == "cuda" else None
    augment, (mean, std) = script.pixels.augment, script.scaling
    # Both crops of a photo come from one decoding.
    count = script.batch_size if augment else len(script.items[0])
    pipeline = Pipeline(count, default_threads(), gpu)

    def view(images: Any) -> Any:
        size: Any = {"size": [script.size] * 2, "antialias": False}
        if augment:
            images = fn.random_resized_crop(
                images, random_area=augment.crop, random_aspect_ratio=augment.ratio, **size
            )
        return fn.crop_mirror_normalize(
            images if augment else fn.resize(images, **size),
            mirror=fn.random.coin_flip(probability=augment.flip) if augment else 0,
            mean=mean.tolist(),
            std=std.tolist(),
            output_layout="CHW",
        )

    with pipeline:
        files = [script.paths[item] for step in script.items for item in step[:count]]
        images = fn.decoders.image(
            fn.readers.file(files=files)[0],
            device="cpu" if gpu is None else "mixed",
            output_type=types.BGR if script.pixels.color == "bgr" else types.RGB,
            jpeg_fancy_upsampling=True,
        )
        pipeline.set_outputs(*(view(images) for _ in range(2 if augment else 1)))
    pipeline.build()
    while True:
        first, *more = (torch.utils.dlpack.from_dlpack(out.as_tensor()) for out in pipeline.run())
        yield (first, more[0]) if more else script.players(first)


def spdl(script: Script) -> Images:
    from spdl.pipeline import PipelineBuilder

    # Whole batches on each thread: a task for each image was slower.
    def read(items: list[int]) -> torch.Tensor:
        return torch.from_numpy(script.views(items, script.read))

    threads = default_threads()
    builder = PipelineBuilder().add_source(script.steps())
    builder = builder.pipe(read, concurrency=threads, output_order="input").add_sink(2)
    pipeline = builder.build(num_threads=threads)
    with pipeline.auto_stop():
        yield from script.converted(iter(pipeline))
