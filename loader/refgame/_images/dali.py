"""Decodes with NVIDIA DALI: on the GPU where the batches go there, and otherwise on the CPU."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from nvidia import dali
from nvidia.dali import Pipeline, fn, types

from .._arrays import Bytes
from .._errors import BackendError
from .._runtime.faults import lacks_memory
from .._runtime.locks import Lock
from .decoder import Decoder, sample_jpeg
from .header import Encoded, probe
from .row_format import RowFormat

# One decodes while the other is fed or read out. Each more would cost its own working memory.
_LANES = 2
_Feed = tuple[dict[str, Any], list[list[int]]]
"""A pipeline's inputs, and the places that the samples of each output go to."""


class DaliDecoder(Decoder):
    """Gives each calling thread a pipeline of its own, so that chunks overlap.

    One pipeline with a longer queue would overlap too, but a bad file in one chunk would destroy
    the chunks behind it.
    """

    name = "dali"
    chunk_size = 64
    filters = ("antialias", "linear")

    def __init__(self, row_format: RowFormat, device: torch.device, threads: int) -> None:
        super().__init__(row_format)
        self._gpu = device.index if device.type == "cuda" else None
        self._define = partial(_define_pipeline, row_format, self._gpu, self.chunk_size, threads)
        # By process: a forked child can neither use nor free its parent's pipelines.
        self._lanes: dict[int, list[_Lane]] = {}
        self._turns = count()

    @property
    def version(self) -> str:
        return f"{super().version}, dali {dali.__version__} {'cpu' if self._gpu is None else 'gpu'}"

    def decode(self, images: Mapping[int, Encoded], out: Bytes) -> dict[int, str]:
        if self.row_format.resample not in self.filters:
            return dict.fromkeys(images, "its filter is not Pillow's")
        plain = {place: image for place, image in images.items() if image.plain}
        refused = dict.fromkeys(images.keys() - plain, "it takes only opaque 8-bit JPEG and PNG")
        if not plain:
            return refused
        with self._lane() as lane:
            if lane.run(plain, out):
                if error := lane.run({0: probe(sample_jpeg(self.row_format))}, out[:1].copy()):
                    if lacks_memory(error):
                        raise MemoryError from error
                    raise BackendError(
                        f"DALI fails on a sound file, so try decoder='opencv': {error}"
                    ) from error
                # One bad file fails them all, and DALI does not reliably say which.
                for place, image in plain.items():
                    if error := lane.run({place: image}, out):
                        # Another decoder's pixels would differ, and be kept.
                        if lacks_memory(error):
                            raise MemoryError from error
                        refused[place] = _reason(error)
        return refused

    @contextmanager
    def _lane(self) -> Iterator["_Lane"]:
        if (process := os.getpid()) not in self._lanes:
            self._lanes.setdefault(
                process, [_Lane(self.row_format, self._define) for _ in range(_LANES)]
            )
        lanes = self._lanes[process]
        # The first that is free, so a lone caller never has the second pipeline built.
        if not (lane := next((one for one in lanes if one.lock.acquire(blocking=False)), None)):
            (lane := lanes[next(self._turns) % _LANES]).lock.acquire()
        try:
            yield lane
        finally:
            lane.lock.let_go()


class _Lane:
    """A pipeline for one thread at a time, which is built at first use and after each failure."""

    def __init__(self, row_format: RowFormat, define: Callable[[bool], Any]) -> None:
        self._row_format, self._define = row_format, define
        self._pipelines: dict[bool, Any] = {}
        """By whether they crop."""
        self.lock = Lock()

    def run(self, images: Mapping[int, Encoded], out: Bytes) -> Exception | None:
        """Writes all of the rows, or returns the error that stopped it."""
        is_cropping = any(image.boxes for image in images.values())
        # It is put back only after a whole run. An error leaves it unusable, and after an
        # interrupt it would hand this chunk's pixels to the next.
        pipeline = self._pipelines.pop(is_cropping, None)
        inputs, places = _crop_inputs(images) if is_cropping else self._inputs(images)
        try:
            pipeline = pipeline or self._define(is_cropping)
            outputs = pipeline.run(**inputs)
        except Exception as error:  # DALI passes on many kinds, MemoryError among them.
            del pipeline
            return error.with_traceback(None)  # Its frames would keep the pipeline's memory.
        for rows, own in zip(outputs, places, strict=True):
            for at, place in enumerate(own):
                out[place] = rows.at(at)
        self._pipelines[is_cropping] = pipeline
        return None

    def _inputs(self, images: Mapping[int, Encoded]) -> _Feed:
        placements = [self._row_format.place(*image.upright_size) for image in images.values()]
        inputs = {
            "encoded": [np.frombuffer(image.data, np.uint8) for image in images.values()],
            "size": np.array([placement[:2] for placement in placements], np.float32),
            "corner": np.array([placement[2:] for placement in placements], np.int32),
        }
        return inputs, [list(images)]


def _crop_inputs(images: Mapping[int, Encoded]) -> _Feed:
    """The graph cuts two crops from each sample. An odd one is cut twice."""
    pairs = [
        (place, (at, min(at + 1, len(image.boxes) - 1)))
        for place, image in images.items()
        for at in range(0, len(image.boxes), 2)
    ]
    inputs: dict[str, Any] = {
        "encoded": [np.frombuffer(images[place].data, np.uint8) for place, _ in pairs]
    }
    for n in range(2):
        boxes = np.array([images[place].boxes[pair[n]] for place, pair in pairs], np.int32)
        inputs |= {f"corner{n}": boxes[:, :2].copy(), f"size{n}": boxes[:, 2:].copy()}
    return inputs, [[place + pair[n] for place, pair in pairs] for n in range(2)]


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _define_pipeline(
    row_format: RowFormat, gpu: int | None, batch_size: int, threads: int, is_cropping: bool
) -> Any:
    # A queue depth of 1 lets `run` take its inputs as arguments. Only the dynamic executor can
    # copy from the GPU to the host within a graph.
    pipeline = Pipeline(batch_size, threads, gpu, seed=0, prefetch_queue_depth=1, exec_dynamic=True)
    with pipeline:
        images = fn.decoders.image(
            fn.external_source(name="encoded", dtype=types.UINT8, ndim=1),
            device="cpu" if gpu is None else "mixed",
            output_type=types.RGB,
            jpeg_fancy_upsampling=True,
            # Else a share of each batch goes to the JPEG hardware, which need not round alike, and
            # an image's pixels would depend on its neighbours.
            hw_decoder_load=0.0,
        )
        made = (
            [_cropped(images, row_format, n) for n in range(2)]
            if is_cropping
            else [_fitted(images, row_format)]
        )
        # A row is small beside the work of decoding it, and the disk cache wants it on the host.
        pipeline.set_outputs(*(fn.transpose(rows, perm=[2, 0, 1]).cpu() for rows in made))
    return pipeline


def _fitted(images: Any, row_format: RowFormat) -> Any:
    size = fn.external_source(name="size", dtype=types.FLOAT, ndim=1)
    return fn.slice(
        _resized(images, size, row_format),
        start=fn.external_source(name="corner", dtype=types.INT32, ndim=1),
        shape=[row_format.height, row_format.width],
        axes=[0, 1],
        out_of_bounds_policy="pad",
        fill_values=list(row_format.padding),
    )


def _cropped(images: Any, row_format: RowFormat, number: int) -> Any:
    """Cut first, since the region that `resize` takes lets its filter reach outside."""
    corner, size = (
        fn.external_source(name=f"{name}{number}", dtype=types.INT32, ndim=1)
        for name in ("corner", "size")
    )
    part = fn.slice(images, start=corner, shape=size, axes=[0, 1])
    return _resized(part, [float(row_format.height), float(row_format.width)], row_format)


def _resized(images: Any, size: Any, row_format: RowFormat) -> Any:
    antialias = row_format.resample == "antialias"
    return fn.resize(images, size=size, interp_type=types.INTERP_LINEAR, antialias=antialias)
