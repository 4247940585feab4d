"""The wiring of `Features`: pixels to a model, and its outputs to a store."""

from collections.abc import Hashable
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ..._arrays import Ints
from ..._features import Features
from ..._images.choose import DecoderName
from ..._kernels.devices.choose import device_at
from ..._kernels.devices.device import HOST, Device
from ..._pixels import row_format
from ..._runtime.locks import Lock
from ..build import Stores
from ..gatherer import Gatherer
from ..store import Store
from .encoder import Encoder
from .producer import EncodingProducer
from .upfront import current_generation, encode_all, spread, taking_turns

_RECENT_STORES = 4
_Place = tuple[torch.device | None, DecoderName]


class FeatureStores:
    """Finds the features that one opened data set has already, and encodes the others.

    Older features go once nothing uses them, as a model in training has ever new ones.
    """

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._keys = WeakKeyDictionary[Store, Hashable]()
        self._recent: dict[Hashable, Store] = {}
        self._places = WeakKeyDictionary[Features, _Place]()
        self._lock = Lock()

    def expect(self, features: Features, device: torch.device | None, decoder: DecoderName) -> None:
        """Notes a loader's device and decoder, so that its sampler encodes into the same store."""
        self._places[features] = (device, decoder)

    def expected_on(self, features: Features) -> _Place:
        return self._places.get(features, (None, "auto"))

    def gatherer(
        self, wanted: Features, records: Ints, device: Device, decoder: DecoderName, needed: int
    ) -> Gatherer:
        """All of these records are encoded when it returns."""
        stores = self._stores
        records = np.unique(records)
        encoder = Encoder(wanted, device.torch_device)
        images = self._images_for(encoder, device, decoder)
        producer = EncodingProducer(encoder, images, spread(records), stores.source.describe)
        row_type = producer.row_type
        # A store holds its producer and so the model, whose id therefore stays its own.
        identity = (producer.fingerprint, encoder.is_known or id(wanted.model))
        key = (device, producer.name, row_type, identity)

        def kept_in(generation: int) -> Gatherer:
            in_memory = self._find((key, generation))
            if in_memory:
                return Gatherer(in_memory, row_type, device, stores.threads)
            on_disk = stores.on_disk(producer, generation=str(generation))
            return Gatherer(on_disk, row_type, HOST, stores.threads)

        table = stores.source.table
        everything = np.concatenate([records, np.setdiff1d(table.records, records)])
        # The first to find a generation empty leaves rows there before another looks. Processes
        # that start together, with models that differ unseen, would otherwise mix their rows.
        with taking_turns(stores.on_disk(producer, generation="0"), claim=len(table)):
            generation = current_generation(kept_in, producer, everything)
            earlier = self._find((key, generation))
            if earlier:
                store = stores.sharing_rows(earlier, producer)
            else:
                store = stores.for_features(producer, device, needed, generation=str(generation))
            self._keep((key, generation), store)
            unkept = store.load(producer.samples)
            if len(unkept):
                store.fill(unkept)
        encode_all(store, producer, records)
        store.add_counts(producer.take_image_counts())
        producer.release()
        producer.watch_model()
        return Gatherer(store, row_type, device, stores.threads)

    def _find(self, key: Hashable) -> Store | None:
        with self._lock:
            return next((store for store, own in self._keys.items() if own == key), None)

    def _keep(self, key: Hashable, store: Store) -> None:
        with self._lock:
            self._keys[store] = key
            others = [pair for pair in self._recent.items() if pair[0] != key]
            self._recent = dict([(key, store), *others][:_RECENT_STORES])

    def _images_for(self, encoder: Encoder, device: Device, decoder: DecoderName) -> Gatherer:
        """Each image is needed once, so none is kept."""
        stores = self._stores
        pixels = encoder.features.pixels
        is_ours = encoder.device.type == device.torch_device.type
        where = device_at(encoder.device) if is_ours else HOST
        lands_on = device.base if where is device else HOST
        producer = stores.producer(row_format(pixels), decoder, device.base.torch_device, lands_on)
        store = stores.passing(producer)
        return Gatherer(store, stores.source.vectors or pixels, where, stores.threads)
