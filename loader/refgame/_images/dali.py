"""Decodes with NVIDIA DALI: on the GPU where the batches go there, and otherwise on the CPU."""

import ctypes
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
from .._runtime.forks import stop_helpers_at_exit
from .._runtime.locks import Lock
from .decoder import Decoder, Land, sample_jpeg
from .header import Encoded, probe
from .row_format import RowFormat

# One decodes while the other is fed or read out. Each more would cost its own working memory.
_LANES = 2
# A pipeline holds all of a run's images at their full size, at three bytes a pixel.
_MOST_PIXELS_PER_RUN = 32_000_000
_MOST_THREADS = 16  # Each takes working memory on the GPU.
_Feed = tuple[dict[str, Any], list[list[int]]]
"""A pipeline's inputs, and the places that the samples of each output go to."""

# Importing DALI has registered a hook that destroys all pipelines. The latest hook runs first.
stop_helpers_at_exit()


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
        threads = min(threads, _MOST_THREADS)
        self._define = partial(_define_pipeline, row_format, self._gpu, self.chunk_size, threads)
        # By process: a forked child can neither use nor free its parent's pipelines.
        self._lanes: dict[int, list[_Lane]] = {}
        self._turns = count()

    @property
    def version(self) -> str:
        return f"{super().version}, dali {dali.__version__} {'cpu' if self._gpu is None else 'gpu'}"

    def decode(
        self, images: Mapping[int, Encoded], out: Bytes, land: Land | None = None
    ) -> dict[int, str]:
        if self.row_format.resample not in self.filters:
            return dict.fromkeys(images, "its filter is not Pillow's")
        is_sliver = self.row_format.is_sliver  # DALI would enlarge one whole.
        plain = {
            place: image
            for place, image in images.items()
            if image.plain and not is_sliver(*image.upright_size)
        }
        refused = dict.fromkeys(images.keys() - plain, "it takes only opaque 8-bit JPEG and PNG")
        for group in _runs_of(plain):
            with self._lane() as lane:
                if lane.run(group, out, land):
                    self._require_working(lane)
                    # One bad file fails them all, and DALI does not reliably say which.
                    refused |= _run_each(lane, group, out, land)
        return refused

    def release(self) -> None:
        # A lane that is in use ends with its run.
        if self._lanes.pop(os.getpid(), None):
            dali.backend.ReleaseUnusedMemory()

    def _require_working(self, lane: "_Lane") -> None:
        row = np.empty((1, *self.row_format.shape), np.uint8)
        error = lane.run({0: probe(sample_jpeg(self.row_format))}, row)
        if error and lacks_memory(error):
            raise MemoryError from error
        if error:
            raise BackendError(
                f"DALI fails on a sound file, so try decoder='opencv': {error}"
            ) from error

    @contextmanager
    def _lane(self) -> Iterator["_Lane"]:
        unused = [_Lane(self.row_format, self._define) for _ in range(_LANES)]
        lanes = self._lanes.setdefault(os.getpid(), unused)
        # The first that is free, so a lone caller never has the second pipeline built.
        lane = next((one for one in lanes if one.lock.acquire(blocking=False)), None)
        if lane is None:
            lane = lanes[next(self._turns) % len(lanes)]
            lane.lock.acquire()
        try:
            yield lane
        finally:
            lane.lock.let_go()


def _runs_of(images: Mapping[int, Encoded]) -> Iterator[dict[int, Encoded]]:
    """Groups of at most so many pixels. A larger image goes alone."""
    group: dict[int, Encoded] = {}
    total = 0
    for place, image in images.items():
        decodings = (len(image.boxes) + 1) // 2 or 1
        pixels = image.height * image.width * decodings
        if group and total + pixels > _MOST_PIXELS_PER_RUN:
            yield group
            group = {}
            total = 0
        group[place] = image
        total += pixels
    if group:
        yield group


def _run_each(
    lane: "_Lane", images: Mapping[int, Encoded], out: Bytes, land: Land | None
) -> dict[int, str]:
    refused = {}
    for place, image in images.items():
        error = lane.run({place: image}, out, land)
        if error and lacks_memory(error):  # Another decoder's pixels would differ, and be kept.
            raise MemoryError from error
        if error:
            refused[place] = _reason(error)
    return refused


class _Lane:
    """A pipeline for one thread at a time, which is built at first use and after each failure."""

    def __init__(self, row_format: RowFormat, define: Callable[[bool], Any]) -> None:
        self._row_format = row_format
        self._define = define
        self._pipelines: dict[bool, Any] = {}
        """By whether they crop."""
        self.lock = Lock()

    def run(
        self, images: Mapping[int, Encoded], out: Bytes, land: Land | None = None
    ) -> Exception | None:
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
            if land:
                land(own, partial(_copy_out, rows))
            else:
                on_host = rows.as_cpu()
                for at, place in enumerate(own):
                    out[place] = on_host.at(at)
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


def _copy_out(rows: Any, address: int, stream: int) -> None:
    """It waits for the copy, as the pipeline's next run may write over these rows."""
    if isinstance(rows, dali.tensors.TensorListGPU):
        rows.copy_to_external(ctypes.c_void_p(address), ctypes.c_void_p(stream))
    else:
        rows.copy_to_external(ctypes.c_void_p(address))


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
    # A queue depth of 1 lets `run` take its inputs as arguments. The dynamic executor frees each
    # full-size image as soon as it has been resized.
    pipeline = Pipeline(batch_size, threads, gpu, seed=0, prefetch_queue_depth=1, exec_dynamic=True)
    with pipeline:
        # Not `image_slice` and its kin, in which nvImageCodec 0.9 crashes on an H100.
        images = fn.decoders.image(
            fn.external_source(name="encoded", dtype=types.UINT8, ndim=1),
            device="cpu" if gpu is None else "mixed",
            output_type=types.RGB,
            jpeg_fancy_upsampling=True,
            # Else a share of each batch goes to the JPEG hardware, which need not round alike, and
            # an image's pixels would depend on its neighbours.
            hw_decoder_load=0.0,
        )
        if is_cropping:
            made = [_cropped(images, row_format, n) for n in range(2)]
        else:
            made = [_fitted(images, row_format)]
        pipeline.set_outputs(*(fn.transpose(rows, perm=[2, 0, 1]) for rows in made))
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
