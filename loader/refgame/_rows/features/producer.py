"""Rows that are a model's outputs."""

import pickle
import random
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
import torch

from ..._arrays import Bytes, Ints
from ..._errors import OptionError
from ..._kernels.located import RowType
from ..gatherer import Gatherer
from ..pending import Pending
from ..producers.producer import Filled, Producer
from .encoder import Encoder
from .identity import Identity

# Raised whenever a change to this package alters any feature, so that cached rows are not reused.
_REVISION = "2"
# Calls to make before we trust that a model is not random. Even one that skips a layer half of the
# time is then nearly always caught.
_TRIES_OF_A_DRAWING_MODEL = 10


class EncodingProducer(Producer):
    """Gathers each record's pixels, and runs the model on them, in the user's thread alone.

    It starts by encoding `samples`. They give the rows' type, and show whether an image's features
    depend on that image alone. `images_key` is all that shapes the images, if that is known.
    """

    def __init__(
        self,
        encoder: Encoder,
        images: Gatherer,
        images_key: Mapping[str, str],
        samples: Ints,
        describe: Callable[[int], str],
    ) -> None:
        self._encoder = encoder
        self._samples = samples
        self._images = images
        self._describe = describe
        self.name = images.store.producer.name
        self.scenes = images.store.producer.scenes
        self.holders = images.store.producer.holders
        self.chunk_size = encoder.features.batch_size
        self._ahead: dict[bytes, Pending] = {}
        self._is_watched = False
        self._counted: Counter[str] = Counter()

        self.identity = Identity(encoder)
        random_before = _random_state()
        shown = images.submit(samples).result()
        self._sample_rows = self._run(samples, shown.clone())
        self.row_type = RowType(tuple(self._sample_rows.shape[1:]), self._sample_rows.dtype)
        self.identity.settle()
        self._require_repeatable(shown, has_drawn=random_before != _random_state())
        self._require_unmixed(shown)
        if self.identity.is_known and images_key:
            self.cache_key = {
                **images_key,
                "features": self.identity.fingerprint,
                "revision": _REVISION,
                "type": f"{list(self.row_type.shape)} {self.row_type.dtype}",
            }

    def watch_model(self) -> None:
        """From now on the user's own code runs between fills, and may change the model."""
        self.identity.note_own_calls()
        self._is_watched = True

    def take_image_counts(self) -> Counter[str]:
        """What it has taken to get the model's images, since the last call."""
        before = self._counted
        self._counted = self._images.store.counts.copy()
        return self._counted - before

    def prefetch(self, records: Ints) -> None:
        """Has helpers decode what a `fill` of these records will need."""
        new = np.setdiff1d(records, self._samples)
        if len(new):
            self._ahead[new.tobytes()] = self._images.submit(new)

    def _encode(self, records: Ints) -> torch.Tensor:
        """Of sorted records."""
        shape, dtype = self.row_type
        rows = self._sample_rows.new_empty(len(records), *shape)
        is_sample = np.isin(records, self._samples)
        places = self._samples.searchsorted(records[is_sample])
        _as_bytes(rows)[is_sample] = _as_bytes(self._sample_rows)[places]
        new = np.setdiff1d(records, self._samples)
        if len(new):
            pending = self._ahead.pop(new.tobytes(), None) or self._images.submit(new)
            # How many rows were cached must not shift the run's later random numbers.
            with torch.random.fork_rng([]):
                output = self._run(new, pending.result())
            if (output.shape[1:], output.dtype) != self.row_type:
                raise OptionError(
                    f"the model must give rows of one shape and type; got {list(shape)} {dtype}, "
                    f"and then {list(output.shape[1:])} {output.dtype}"
                )
            _as_bytes(rows)[~is_sample] = _as_bytes(output)
        return rows

    def fill(self, records: Ints, out: Bytes) -> Filled:
        if self._is_watched and not self.identity.still_holds():
            raise OptionError(
                "some features are no longer kept, and the model may have changed since they were "
                "made: make a new loader"
            )
        out[:] = _as_bytes(self._encode(records))
        if self._is_watched:
            self.identity.note_own_calls()
        return Filled(records, counts={"encoded": len(records), **self.take_image_counts()})

    def release(self) -> None:
        self._images.store.producer.release()

    def _require_repeatable(self, shown: torch.Tensor, has_drawn: bool) -> None:
        # `has_drawn` misses a GPU's generator and the model's own, so there is always one try.
        for _ in range(_TRIES_OF_A_DRAWING_MODEL if has_drawn else 1):
            if not self._encoder.agrees(self._run(self._samples, shown.clone()), self._sample_rows):
                raise OptionError(
                    "the model gives other features each time, and its first random draw would be "
                    "kept for good: take out its augmentation or dropout, or call eval() on what "
                    "it wraps"
                )

    def _require_unmixed(self, shown: torch.Tensor) -> None:
        # Both ends, as a recurrent layer leaves the one that it starts from as it is.
        for place in {0, len(shown) - 1}:
            try:
                alone = self._encoder(shown[[place]])
            except (OptionError, RuntimeError, ValueError, IndexError):
                # A model that calls `squeeze()` cannot take one image, so it gets two copies.
                alone = self._encoder(shown[[place, place]])[:1]
            together = self._sample_rows[[place]]
            if alone.shape != together.shape or not self._encoder.agrees(alone, together):
                raise OptionError(
                    "the model mixes the images of a batch: an image has other features when it is "
                    "alone. Look for a layer that lacks batch_first=True, or a mean over axis 0. "
                    "If the model must stay as it is, give Features batch_size=1"
                )

    def _run(self, records: Ints, images: torch.Tensor) -> torch.Tensor:
        rows = torch.cat(list(map(self._encoder, torch.split(images, self.chunk_size))))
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
