"""Rows that are a model's outputs."""

import pickle
import random
from collections import Counter
from collections.abc import Callable

import numpy as np
import torch

from ..._arrays import Bytes, Ints
from ..._errors import OptionError
from ..._kernels.located import RowType
from ..gatherer import Gatherer
from ..pending import Pending
from ..producers.producer import Filled, Producer
from .encoder import Encoder

# Raised whenever a change to this package alters any feature, so that cached rows are not reused.
_REVISION = "1"
# Calls to make before we trust that a model is not random. Even one that skips a layer half of the
# time is then nearly always caught.
_TRIES_OF_A_DRAWING_MODEL = 10


class EncodingProducer(Producer):
    """Gathers each record's pixels, and runs the model on them, in the user's thread alone.

    It starts by encoding `samples`. They give the rows' type, and they are what kept rows are
    checked against.
    """

    def __init__(
        self, encoder: Encoder, images: Gatherer, samples: Ints, describe: Callable[[int], str]
    ) -> None:
        self.encoder = encoder
        self.samples = samples
        self._images = images
        self._describe = describe
        self.name = images.store.producer.name
        self.chunk_size = encoder.features.batch_size
        self._ahead: dict[bytes, Pending] = {}
        self._is_watched = False
        self._counted: Counter[str] = Counter()

        random_before = _random_state()
        self.sample_rows = rows = self._run(samples)
        self.row_type = RowType(tuple(rows.shape[1:]), rows.dtype)
        # A GPU has a generator of its own, so there a second call is the only way to tell.
        tries = 0 if encoder.device.type == "cpu" else 1
        if random_before != _random_state():
            tries = _TRIES_OF_A_DRAWING_MODEL
        if not all(encoder.agrees(self._run(samples), rows) for _ in range(tries)):
            raise OptionError(
                "the model gives other features each time, and its first random draw would be kept "
                "for good: take out its augmentation or dropout, or call eval() on what it wraps"
            )
        self.fingerprint = encoder.fingerprint()
        decoded = images.store.producer.cache_key
        if encoder.is_known and decoded:
            self.cache_key = {**decoded, "features": self.fingerprint, "revision": _REVISION}
            self.cache_key["type"] = f"{list(self.row_type.shape)} {self.row_type.dtype}"

    def watch_model(self) -> None:
        """From now on the user's own code runs between fills, and may change the model."""
        self._is_watched = True

    def take_image_counts(self) -> Counter[str]:
        """What it has taken to get the model's images, since the last call."""
        before = self._counted
        self._counted = self._images.store.counts.copy()
        return self._counted - before

    def prefetch(self, records: Ints) -> None:
        """Has helpers decode what a `fill` of these records will need."""
        new = np.setdiff1d(records, self.samples)
        if len(new):
            self._ahead[new.tobytes()] = self._images.submit(new)

    def encode(self, records: Ints) -> torch.Tensor:
        """Of sorted records."""
        shape, dtype = self.row_type
        rows = self.sample_rows.new_empty(len(records), *shape)
        is_sample = np.isin(records, self.samples)
        places = self.samples.searchsorted(records[is_sample])
        _as_bytes(rows)[is_sample] = _as_bytes(self.sample_rows)[places]
        new = np.setdiff1d(records, self.samples)
        if len(new):
            # How many rows were cached must not shift the run's later random numbers.
            with torch.random.fork_rng([]):
                output = self._run(new)
            if (output.shape[1:], output.dtype) != self.row_type:
                raise OptionError(
                    f"the model must give rows of one shape and type; got {list(shape)} {dtype}, "
                    f"and then {list(output.shape[1:])} {output.dtype}"
                )
            _as_bytes(rows)[~is_sample] = _as_bytes(output)
        return rows

    def fill(self, records: Ints, out: Bytes) -> Filled:
        if self._is_watched and self.encoder.fingerprint() != self.fingerprint:
            raise OptionError(
                "some features have been removed from the disk cache, and the model's weights have "
                "changed since they were made: make a new loader"
            )
        out[:] = _as_bytes(self.encode(records))
        return Filled(records, counts={"encoded": len(records), **self.take_image_counts()})

    def release(self) -> None:
        self._images.store.producer.release()

    def _run(self, records: Ints) -> torch.Tensor:
        pending = self._ahead.pop(records.tobytes(), None) or self._images.submit(records)
        images = torch.split(pending.result(), self.chunk_size)
        rows = torch.cat(list(map(self.encoder, images)))
        bad = records[~rows.view(len(rows), -1).isfinite().all(dim=1).numpy()]
        if len(bad):
            raise OptionError(
                f"the features of {self._describe(int(bad[0]))} hold NaN or infinity as "
                f"{rows.dtype}: use a wider dtype, or check the model and its pixels"
            )
        return rows


def _random_state() -> bytes:
    states = (torch.get_rng_state().numpy(), random.getstate(), np.random.get_state())
    return pickle.dumps(states)


def _as_bytes(rows: torch.Tensor) -> Bytes:
    return rows.view(len(rows), -1).view(torch.uint8).numpy()
