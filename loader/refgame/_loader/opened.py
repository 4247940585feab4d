"""An opened data set, and the ways to go over its rows outside any game."""

import uuid
from collections import deque
from collections.abc import Iterator

import torch

from .._arrays import Ints
from .._features import Features
from .._images.choose import DecoderName
from .._kernels.devices.choose import device_at, find_device
from .._kernels.devices.device import Device
from .._pixels import Pixels
from .._rows.build import Resources, Stores
from .._rows.features.encoding import FeatureStores
from .._rows.gatherer import Gatherer
from .._sources.source import Source
from .._table.columns import SourceColumns

_BYTES_AT_ONCE = 32 << 20


class Opened:
    """What a catalog shares with its parts: a source, and all that has been read from it."""

    def __init__(self, source: Source, items: int, resources: Resources) -> None:
        self.source = source
        self.resources = resources
        self.columns = SourceColumns(source.columns)
        self.stores = Stores(source, items, resources)
        self.features = FeatureStores(self.stores)
        self._items = items
        self._identity = uuid.uuid4()
        """Its copies in other processes keep this."""

    def __reduce__(self) -> tuple[object, ...]:
        """Another process reads it all anew."""
        arguments = (self.source, self._items, self.resources)
        return type(self), arguments, {"_identity": self._identity}

    def has_same_data(self, other: "Opened", records: Ints) -> bool:
        """Whether these records of the other are known to be this one's too.

        Equal keys and labels do not show that, as the keys of arrays are only positions.
        """
        if self._identity == other._identity:
            return True
        ours = self.source
        theirs = other.source
        if not ours.location or ours.location != theirs.location:
            return False
        if ours.table.fingerprint != theirs.table.fingerprint:
            return False
        return all(_state(ours, record) == _state(theirs, record) for record in records.tolist())

    def gatherer(
        self,
        wanted: Pixels | Features,
        records: Ints,
        device: Device,
        decoder: DecoderName = "auto",
        needed: int = 0,
    ) -> Gatherer:
        """A gatherer of these records. For features, all of them are encoded when it returns."""
        if isinstance(wanted, Features):
            return self.features.gatherer(wanted, records, device, decoder, needed)
        gatherer = self.stores.gatherer(wanted, device, decoder, needed)
        gatherer.store.expect(records)
        return gatherer

    def features_on_host(self, features: Features, records: Ints) -> torch.Tensor:
        """For a sampler, from the store that a loader with these features uses."""
        device, decoder = self.features.expected_on(features)
        self.source.require(features.pixels, decoder)
        gatherer = self.gatherer(features, records, device_at(find_device(device)), decoder)
        return one_tensor(gatherer, records).cpu()


def _state(source: Source, record: int) -> str | None:
    version = source.version(record)
    return version.text if version else None


def tensors_of(gatherer: Gatherer, records: Ints, size: int) -> Iterator[torch.Tensor]:
    """`size` records at a time. The next are decoded meanwhile."""
    ahead = deque([gatherer.submit(records[:size])])
    for start in range(size, len(records), size):
        ahead.append(gatherer.submit(records[start : start + size]))
        yield ahead.popleft().result()
    yield ahead.popleft().result()


def one_tensor(gatherer: Gatherer, records: Ints) -> torch.Tensor:
    """In pieces, so that rows beyond the budget are never all in memory beside the result."""
    size = max(1, _BYTES_AT_ONCE // gatherer.store.producer.row_type.nbytes)
    if records.size <= size:
        whole = gatherer.submit(records.ravel()).result()
    else:
        for number, piece in enumerate(tensors_of(gatherer, records.ravel(), size)):
            if number == 0:  # It shows the shape, and whether channels are last.
                strides = (piece[0].numel(), *piece.stride()[1:])
                whole = piece.new_empty_strided((records.size, *piece.shape[1:]), strides)
            whole[number * size : number * size + len(piece)] = piece
    return whole.view((*records.shape, *whole.shape[1:]))
