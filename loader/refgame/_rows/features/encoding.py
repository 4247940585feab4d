"""The wiring of `Features`: pixels to a model, and its outputs to a store."""

from collections.abc import Hashable, Mapping
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ..._arrays import Ints
from ..._errors import warn
from ..._features import Features
from ..._images.choose import DecoderName
from ..._images.decoder import code_versions
from ..._kernels.devices.choose import device_at
from ..._kernels.devices.device import HOST, Device
from ..._pixels import row_format
from ..._runtime.locks import Lock
from ..build import Stores
from ..gatherer import Gatherer
from ..store import Store
from .encoder import Encoder
from .producer import EncodingProducer
from .upfront import encode_all, spread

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
        encoder = Encoder(wanted, device.torch_device)
        images = self._images_for(encoder, device, decoder)
        records = np.unique(images.store.producer.holders_of(records))
        images_key = self._key_of(images, wanted)
        describe = stores.source.describe
        producer = EncodingProducer(encoder, images, images_key, spread(records), describe)
        store = self._store_for(producer, device, needed)
        if not producer.identity.is_known and images_key and stores.has_disk_cache:
            warn(
                f"these features are not kept, as refgame cannot see all that makes them: "
                f"{producer.identity.unseen}. To keep them, give Features a name, and change it "
                "whenever that changes"
            )
        try:
            encode_all(store, producer, records)
        finally:
            producer.watch_model()
        store.add_counts(producer.take_image_counts())
        producer.release()
        return Gatherer(store, producer.row_type, device, stores.threads)

    def _store_for(self, producer: EncodingProducer, device: Device, needed: int) -> Store:
        if not producer.identity.is_known:
            return self._stores.for_features(producer, device, needed)
        key = (device, producer.name, producer.row_type, producer.identity.fingerprint)
        earlier = self._find(key)
        if earlier:
            store = self._stores.sharing_rows(earlier, producer)
        else:
            store = self._stores.for_features(producer, device, needed)
        self._keep(key, store)
        return store

    def _key_of(self, images: Gatherer, features: Features) -> Mapping[str, str]:
        """An array's images are not worth caching, so they have no key of their own."""
        if self._stores.source.making == "copied":
            wanted = row_format(features.pixels)
            return {"format": str(wanted), "decoder": f"array {code_versions()}"}
        return images.store.producer.cache_key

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
