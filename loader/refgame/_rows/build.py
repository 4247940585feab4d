"""The wiring from a source to gatherers, which the loader, `compat` and the service all use."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch

from .._errors import OptionError
from .._features import Features
from .._images.choose import DecoderName, make_decoder, require_decoder
from .._images.row_format import RowFormat
from .._kernels.devices.device import HOST, Device
from .._kernels.kernel import Output
from .._kernels.located import RowType
from .._options import MOST_THREADS, byte_count, count
from .._pixels import Pixels, crops_originals, row_format
from .._runtime.forks import LIBRARIES
from .._runtime.limits import default_threads
from .._runtime.locks import Lock, cached_property
from .._runtime.workers import Workers
from .._sources.arrays import ArraySource
from .._sources.source import Source
from .._table.columns import SourceColumns
from .disk_cache.folder import CacheFolder
from .gatherer import Gatherer
from .producers.arrays import ArrayProducer, ArrayTier
from .producers.decoding import DecodingProducer, filling_threads
from .producers.packing import PackingProducer
from .producers.producer import Producer
from .shortage import LIBRARY, Shortage
from .store import Store
from .tiers.memory import Budget, MemoryTier
from .tiers.tier import Tier

if TYPE_CHECKING:
    from .._remote.service import Service

_RECENT_FEATURE_STORES = 4
# Ctrl-C in the midst of keeping a chunk wastes its slots. Unused ones cost no RAM.
_SPARE_ROWS = 1024


class Resources:
    """What the user lets a catalog take. `None` is the default of the machine that uses it."""

    def __init__(
        self, memory: object = None, threads: object = None, cache: CacheFolder | None = None
    ) -> None:
        self.memory = None if memory is None else byte_count("memory", memory)
        self.threads = None if threads is None else count("threads", threads, MOST_THREADS)
        self.cache = cache


class Pipeline:
    """All the stores of one opened data set, with one memory budget for each device.

    A catalog and its parts share one. It holds rows for at most `items` of the source's records.
    """

    def __init__(self, source: "Source | Service", items: int, resources: Resources) -> None:
        self.source, self._items, self.resources = source, items, resources
        self.columns = SourceColumns(source.columns)
        self.vectors = None if isinstance(source, Source) else source.vectors
        """The type of rows that are no images, and so keep their values."""
        if isinstance(source, ArraySource) and not source.holds_images:
            self.vectors = RowType(source.data.shape[1:], source.dtype)
        self.spelling = LIBRARY
        """How the user chooses options, for messages."""
        self._producers: dict[Hashable, Producer] = {}
        self.stores: dict[Hashable, Store] = {}
        self.feature_stores = WeakValueDictionary[Hashable, Store]()
        self._recent: list[Store] = []
        self.wanted_on = WeakKeyDictionary[Features, tuple[torch.device | None, DecoderName]]()
        """A loader's device and decoder, so that its sampler encodes into the same store."""
        self._budgets: dict[Device, Budget] = {}
        self._lock = Lock()

    @cached_property
    def threads(self) -> int:
        """Found at first use: Lightning launches the other ranks after a catalog is opened."""
        return self.resources.threads or default_threads()

    @cached_property
    def workers(self) -> Workers:
        source = self.source
        least = self.threads if isinstance(source, Source) else source.requests_at_once
        return Workers(max(least, filling_threads(source, self.threads)), "refgame-decode")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.source, self._items, self.resources)

    def require(self, pixels: Pixels, decoder: DecoderName) -> None:
        """Raises if these cannot be had. It starts no device."""
        if self.vectors and pixels != Pixels():
            raise OptionError("rows that are no uint8 images keep their values: leave out pixels")
        if not isinstance(self.source, Source):
            if crops_originals(pixels):
                raise OptionError(
                    "stored_size='original' needs the images' files, and a service sends only "
                    "resized rows: open the data set itself, or give stored_size a served size"
                )
            self.source.producer(row_format(pixels), decoder)
        elif not isinstance(self.source, ArraySource):
            require_decoder(decoder)

    def sizes(self, pixels: Pixels | Features) -> tuple[int, int]:
        """The bytes of one item: as a row, and in a batch. Those of features are not yet known."""
        if isinstance(pixels, Features):
            return 0, 0
        if self.vectors:
            return self.vectors.nbytes, self.vectors.nbytes
        return row_format(pixels).nbytes, math.prod(pixels.shape) * pixels.dtype.itemsize

    def gatherer(
        self,
        pixels: Pixels,
        device: Device,
        decoder: DecoderName,
        *,
        decode_on: torch.device | None = None,
        threads: int | None = None,
        needed: int = 0,
    ) -> Gatherer:
        """If its store is new, that takes an accelerator's memory for at most `needed` rows."""
        wanted = row_format(pixels)
        with self._lock, LIBRARIES.entry():
            producer = self.producer(wanted, decoder, decode_on or device.torch_device)
            if (key := (device, wanted, producer.name)) not in self.stores:
                source = self.source
                if device is HOST and isinstance(source, ArraySource) and ArrayTier.suits(source):
                    tiers: list[Tier] = [ArrayTier(np.asarray(source.data))]
                else:
                    tiers = self.memory_tiers(producer, device, needed) + self.disk_tiers(producer)
                shortage = self._shortage(wanted, producer, device)
                self.stores[key] = Store(producer, tiers, self.workers, shortage)
        output = self.output(pixels, producer)
        return Gatherer(self.stores[key], output, device, threads or self.threads)

    def _shortage(self, wanted: RowFormat, producer: Producer, device: Device) -> str | None:
        """`None` where making rows again is the user's choice, or cheap."""
        if self.resources.memory == 0 or isinstance(self.source, ArraySource):
            return None
        places = {device: "GPU memory", HOST: "RAM"}
        shortage = Shortage(
            self._items,
            producer.row_type.nbytes,
            None if self.vectors else wanted,
            is_fetched=not isinstance(self.source, Source),
            budgets={name: self._budgets[where].size for where, name in places.items()},
            cache=self.resources.cache,
            is_cacheable=bool(self.source.location),
            spelling=self.spelling,
        )
        return str(shortage)

    def keep_for_later(self, store: Store) -> None:
        """Older features go once nothing uses them, as a model in training has ever new ones."""
        others = [other for other in self._recent if other is not store]
        self._recent = [store, *others][:_RECENT_FEATURE_STORES]

    def output(self, pixels: Pixels, producer: Producer) -> Output:
        return producer.row_type if self.vectors else pixels

    def producer(self, wanted: RowFormat, decoder: DecoderName, device: torch.device) -> Producer:
        if not isinstance(source := self.source, Source):
            return source.producer(wanted, decoder)
        if wanted.packed:
            return PackingProducer(self.producer(replace(wanted, packed=False), decoder, device))
        if isinstance(source, ArraySource):
            return ArrayProducer(source, wanted)
        if (key := (wanted, decoder, device)) not in self._producers:  # DALI is slow to start.
            chosen = make_decoder(decoder, wanted, device, self.threads)
            self._producers[key] = DecodingProducer(source, chosen)
        return self._producers[key]

    def memory_tiers(self, producer: Producer, device: Device, needed: int) -> list[Tier]:
        """On the host this is one tier. Under a GPU's, it takes what does not fit there."""
        tiers, records, size = list[Tier](), len(self.source.table), self.resources.memory
        rooms = {device: needed or self._items} | {HOST: self._items + _SPARE_ROWS}
        for where, most in rooms.items():
            if where not in self._budgets:
                self._budgets[where] = Budget(where.default_budget() if size is None else size)
            budget = self._budgets[where]
            tiers.append(MemoryTier(where, budget, producer.row_type.nbytes, records, most))
        return tiers

    def disk_tiers(self, producer: Producer, **more: str) -> list[Tier]:
        """The disk cache, if it is on and these rows can be told apart there."""
        source, cache, row_bytes = self.source, self.resources.cache, producer.row_type.nbytes
        if not (cache and source.location and producer.cache_key):
            return []
        from .tiers.disk import DiskTier  # It needs `fcntl`, which Windows lacks.

        about = {"data": source.location, **producer.cache_key, **more}
        return [DiskTier(cache, about, row_bytes, len(source.table), source.version)]
