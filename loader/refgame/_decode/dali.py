"""Decodes with NVIDIA DALI: on the GPU where the batches go there, and otherwise on the CPU."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from nvidia import dali
from nvidia.dali import Pipeline, fn, types

from .._arrays import Bytes
from .._errors import BackendError
from .decoder import Decoder
from .header import Encoded, probe
from .row_format import RowFormat
from .sample import sample_jpeg


class DaliDecoder(Decoder):
    name = "dali"
    chunk_size = 64

    def __init__(self, row_format: RowFormat, device: torch.device, threads: int) -> None:
        super().__init__(row_format)
        self._gpu = device.index if device.type == "cuda" else None
        self._threads = threads
        self._lock = threading.Lock()
        # By process: a forked child can neither use nor free its parent's pipeline.
        self._pipelines = {os.getpid(): self._build()}

    @property
    def version(self) -> str:
        return f"{super().version}, dali {dali.__version__} {'cpu' if self._gpu is None else 'gpu'}"

    def decode(self, images: Mapping[int, Encoded], out: Bytes) -> dict[int, str]:
        plain = {place: image for place, image in images.items() if image.plain}
        refused = dict.fromkeys(images.keys() - plain, "it takes only opaque 8-bit JPEG and PNG")
        with self._lock:
            if plain and self._try(plain, out):
                if reason := self._try({0: probe(sample_jpeg(self.row_format))}, out[:1].copy()):
                    raise BackendError(f"DALI has stopped working: {reason}. Try decoder='opencv'")
                # One bad file fails them all, and DALI does not reliably say which.
                for place, image in plain.items():
                    if reason := self._try({place: image}, out):
                        refused[place] = reason
        return refused

    def _try(self, images: Mapping[int, Encoded], out: Bytes) -> str | None:
        process = os.getpid()
        placements = [self.row_format.place(*image.upright_size) for image in images.values()]
        try:
            if process not in self._pipelines:
                self._pipelines[process] = self._build()
            (rows,) = self._pipelines[process].run(
                encoded=[np.frombuffer(image.data, np.uint8) for image in images.values()],
                size=np.array([placement[:2] for placement in placements], np.float32),
                corner=np.array([placement[2:] for placement in placements], np.int32),
            )
        except Exception as error:  # DALI passes on many kinds, MemoryError among them.
            self._pipelines.pop(process, None)  # An error leaves it unusable.
            return str(error).strip().partition("\n")[0] or type(error).__name__
        for at, place in enumerate(images):
            out[place] = rows.at(at)
        return None

    def _build(self) -> Any:
        pipeline = _define_pipeline(self.row_format, self._gpu, self.chunk_size, self._threads)
        pipeline.build()
        return pipeline


def _define_pipeline(row_format: RowFormat, gpu: int | None, batch_size: int, threads: int) -> Any:
    # A queue depth of 1 lets `run` take its inputs as arguments.
    pipeline = Pipeline(batch_size, threads, gpu, seed=0, prefetch_queue_depth=1)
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
        images = fn.resize(
            images,
            size=fn.external_source(name="size", dtype=types.FLOAT, ndim=1),
            interp_type=types.INTERP_LINEAR,
            antialias=row_format.resample == "antialias",
        )
        images = fn.slice(
            images,
            start=fn.external_source(name="corner", dtype=types.INT32, ndim=1),
            shape=[row_format.height, row_format.width],
            axes=[0, 1],
            out_of_bounds_policy="pad",
            fill_values=list(row_format.padding),
        )
        # A row is small beside the work of decoding it, and the disk cache wants it on the host.
        pipeline.set_outputs(fn.transpose(images, perm=[2, 0, 1]).cpu())
    return pipeline
