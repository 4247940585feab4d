"""Joins a source's producers to tiers. Every store is made here."""

import sys
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from types import EllipsisType
from typing import TYPE_CHECKING, NamedTuple

import torch

from .._images.choose import DecoderName
from .._images.row_format import RowFormat
from .._kernels.devices.accelerator import Accelerator
from .._kernels.devices.device import HOST, Device
from .._options import MOST_THREADS, byte_count, count
from .._pixels import Pixels, row_format
from .._runtime.forks import LIBRARIES
from .._runtime.limits import default_threads
from .._runtime.locks import Lock, cached_property
from .._runtime.workers import Workers
from .._text import PathLike
from .disk_cache.folder import CacheFolder
from .gatherer import Gatherer
from .producers.decoding import Decoding
from .producers.packing import PackingProducer
from .producers.producer import Producer
from .shortage import LIBRARY, Shortage, Spelling
from .store import Store
from .tiers.memory import Budget, MemoryTier, SpareRoom
from .tiers.spill import SpillTier
from .tiers.tier import Tier

# Not at first use: Ctrl-C in the first batch could leave a library half imported for good.
if sys.platform != "win32":  # It lacks `fcntl`, and has no disk cache.
    from .tiers.disk import DiskTier

if TYPE_CHECKING:  # Sources lie above this package, as they make its producers.
    from .._sources.source import Source

# Ctrl-C in the midst of keeping a chunk wastes its slots. Unused ones cost no RAM.
_SPARE_ROWS = 1024


class Resources(NamedTuple):
    """What the user lets a catalog take. `None` is the default of the machine that uses it."""

    memory: int | None = None
    gpu_memory: int | None = None
    threads: int | None = None
    cache: CacheFolder | None = None
    spelling: Spelling = LIBRARY
    """How the user chooses these, for messages."""

    @classmethod
    def chosen(
        cls,
        memory: object,
        gpu_memory: object,
        threads: object,
        cache_dir: PathLike | EllipsisType | None,
    ) -> "Resources":
        """Checks a catalog's options."""
        return cls(
            None if memory is None else byte_count("memory", memory),
            None if gpu_memory is None else byte_count("gpu_memory", gpu_memory),
            None if threads is None else count("threads", threads, MOST_THREADS),
            CacheFolder.chosen(cache_dir),
        )

    def budget_on(self, device: Device) -> int:
        if device is HOST:
            return device.default_budget() if self.memory is None else self.memory
        if self.gpu_memory is not None:
            return self.gpu_memory
        # A large `memory` is meant for RAM. A small one says that the user wants little kept.
        if self.memory is not None:
            return min(self.memory, device.default_budget())
        return device.default_budget()


class Stores:
    """The stores of one opened data set, with one memory budget for each device.

    They hold rows for at most `items` of the source's records.
    """

    def __init__(self, source: "Source", items: int, resources: Resources) -> None:
        self.source = source
        self._items = items
        self._resources = resources
        self._producers: dict[Hashable, Producer] = {}
        self._stores: dict[Hashable, Store] = {}
        self._stand_ins: dict[Store, tuple[Store, SpareRoom | None]] = {}
        self._budgets: dict[Device, Budget] = {}
        self._lock = Lock()

    @cached_property
    def threads(self) -> int:
        """Found at first use: Lightning launches the other ranks after a catalog is opened."""
        return self._resources.threads or default_threads()

    @cached_property
    def workers(self) -> Workers:
        return Workers(self.source.filling_threads(self.threads), "refgame-decode")

    @property
    def has_disk_cache(self) -> bool:
        return bool(self._resources.cache and self.source.location)

    def producer(
        self,
        wanted: RowFormat,
        decoder: DecoderName,
        decodes_on: torch.device,
        lands_on: Device = HOST,
    ) -> Producer:
        """The source's own, for a store on `lands_on`. It is made once, as DALI starts slowly."""
        key = (wanted, decoder, decodes_on, lands_on)
        with self._lock, LIBRARIES.entry():
            if key in self._producers:
                return self._producers[key]
            made: Producer
            if wanted.packed and not self.source.has_packed(wanted):
                exact = replace(wanted, packed=False)
                made = PackingProducer(self.producer(exact, decoder, decodes_on))
            else:
                accelerator = lands_on if isinstance(lands_on, Accelerator) else None
                decoding = Decoding(decoder, decodes_on, self.threads, accelerator)
                made = self.source.producer(wanted, decoding)
            self._producers[key] = made
            return made

    def gatherer(
        self, pixels: Pixels, device: Device, decoder: DecoderName, needed: int = 0
    ) -> Gatherer:
        """The usual way to tensors: rows are made on the device that keeps and gathers them."""
        wanted = row_format(pixels)
        producer = self.producer(wanted, decoder, device.base.torch_device, device.base)
        store = self.keeping(wanted, producer, device.base, needed)
        return Gatherer(store, self.source.vectors or pixels, device, self.threads)

    def keeping(
        self, wanted: RowFormat, producer: Producer, device: Device, needed: int = 0
    ) -> Store:
        """The store that all who want these rows on this device share.

        If it is new, it takes an accelerator's memory for `needed` rows, by default for all items.
        """
        key = (device, wanted, producer.name)
        with self._lock, LIBRARIES.entry():
            if key not in self._stores:
                in_place = self.source.in_place() if device is HOST else None
                tiers = [in_place] if in_place else self._tiers(producer, device, needed)
                shortage = self._shortage(wanted, producer, device)
                self._stores[key] = Store(producer, tiers, self.workers, shortage)
            return self._stores[key]

    def passing(self, producer: Producer) -> Store:
        """A store that keeps nothing, for rows that are needed only once."""
        return Store(producer, [], self.workers)

    def on_disk(self, producer: Producer) -> Store:
        """A store of the disk cache alone, which its caller fills."""
        return Store(producer, self._disk_tiers(producer), None)

    def for_features(self, producer: Producer, device: Device, needed: int) -> Store:
        """A store that drops no row. It has no workers, as a model runs in the user's thread."""
        spill = SpillTier(producer.row_type.nbytes, len(self.source.table))
        return Store(producer, [*self._tiers(producer, device.base, needed), spill], None)

    def sharing_rows(self, store: Store, producer: Producer) -> Store:
        """A store of features with the rows and counts of another, and a producer of its own."""
        return Store(producer, store.tiers, None, counts=store.counts)

    def standing_in(self, store: Store, replicas: int) -> Store:
        """A host's store, for rows that belong to another of so many replicas of a service."""
        with self._lock:
            if store not in self._stand_ins:
                first, *others = store.tiers
                room = SpareRoom(first, self._items) if isinstance(first, MemoryTier) else None
                tiers = [room or first, *others]
                stand_in = Store(store.producer, tiers, self.workers)
                self._stand_ins[store] = (stand_in, room)
            stand_in, room = self._stand_ins[store]
        if room:
            room.reserve(replicas)
        return stand_in

    def counts(self) -> Counter[str]:
        """What all shared stores have done so far, such as `"decoded"`."""
        stand_ins = [stand_in for stand_in, _ in self._stand_ins.copy().values()]
        stores = [*self._stores.copy().values(), *stand_ins]
        return sum((store.counts.copy() for store in stores), Counter())

    def _tiers(self, producer: Producer, device: Device, needed: int) -> list[Tier]:
        """The fastest comes first. A new kind of tier is one more line here."""
        tiers: list[Tier] = []
        if device is not HOST:
            tiers.append(self._memory_tier(producer, device, needed or self._items))
        tiers.append(self._memory_tier(producer, HOST, self._items + _SPARE_ROWS))
        tiers.extend(self._disk_tiers(producer))
        return tiers

    def _memory_tier(self, producer: Producer, device: Device, most: int) -> Tier:
        if device not in self._budgets:
            self._budgets[device] = Budget(self._resources.budget_on(device))
        records = len(self.source.table)
        return MemoryTier(device, self._budgets[device], producer.row_type.nbytes, records, most)

    def _disk_tiers(self, producer: Producer) -> list[Tier]:
        """The disk cache, if it is on and these rows can be told apart there."""
        source = self.source
        cache = self._resources.cache
        if not (cache and source.location and producer.cache_key):
            return []
        key = {"data": source.location, **producer.cache_key}
        return [DiskTier(cache, key, producer.row_type.nbytes, len(source.table), source.versions)]

    def _shortage(self, wanted: RowFormat, producer: Producer, device: Device) -> str | None:
        """What to warn of when rows are made again, unless that is the user's choice, or cheap."""
        source = self.source
        if self._resources.memory == 0 or source.making == "copied":
            return None
        places = {device: "GPU memory", HOST: "RAM"}
        shortage = Shortage(
            self._items,
            producer.row_type.nbytes,
            images=None if source.vectors else wanted,
            making=source.making,
            budgets={name: self._budgets[where].size for where, name in places.items()},
            cache=self._resources.cache,
            is_cacheable=bool(source.location),
            spelling=self._resources.spelling,
        )
        return str(shortage)
