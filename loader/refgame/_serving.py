"""The service's one way into the library, beside the public names.

Both ship in one package, so this may change with any release.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from ._cli.demo_set.draw import draw_demo_set as draw_demo_set
from ._cli.sheet import contact_sheet as contact_sheet
from ._errors import DataError, ImageError, some as some
from ._games.dealer import GameDealer
from ._games.game import Game
from ._images.choose import DecoderName as DecoderName
from ._images.opencv import OpenCVDecoder
from ._kernels.devices.choose import find_device, parse_device
from ._kernels.devices.device import HOST
from ._loader.catalog import Catalog
from ._loader.info import chosen_columns as chosen_columns
from ._loader.planner import (
    BatchPlan as BatchPlan,
    PendingBatch as PendingBatch,
    Planner as Planner,
)
from ._loader.schedule import Schedule as Schedule
from ._options import byte_count as byte_count, whole as whole
from ._pixels import Pixels, parse_pixels as parse_pixels, row_format as row_format
from ._remote import wire as wire
from ._remote.served_columns import encode_with_texts as encode_with_texts
from ._rows.build import Pipeline
from ._rows.gatherer import Gatherer
from ._rows.producers.producer import Producer
from ._rows.shortage import SERVER
from ._rows.store import Store
from ._rows.tiers.memory import MemoryTier
from ._rows.tiers.spare import SpareRoom
from ._runtime.buffers import BufferPool
from ._runtime.limits import default_threads as default_threads
from ._runtime.locks import Lock as Lock
from ._runtime.threads import unless_abandoned as unless_abandoned
from ._sources.files import FileSource
from ._sources.formats.array_files import ArrayFiles
from ._sources.pinned import PinnedFiles
from ._sources.storage.tree import LocalTree, Tree
from ._table.columns import holds_texts as holds_texts
from ._table.narrow import class_names
from ._table.serialize import table_to_arrays
from ._version import VERSION as VERSION

# One pool for each player, whatever the pixels, so that clients cannot pile up idle buffers.
_BUFFERS = (BufferPool(most_idle=4), BufferPool(most_idle=4))


class Served:
    """A catalog of files that is pinned to their contents, so that replicas can be compared.

    Replies leave from the host, so rows stay there. `device` only decodes.
    """

    def __init__(self, opened: Catalog, decoder: DecoderName, device: str) -> None:
        self._decoder, self._device = decoder, find_device(parse_device(device))
        pipeline, table = opened._pipeline, opened._table
        self.vectors = pipeline.vectors
        """The type of the rows, if they are no images."""
        if self.vectors and self.vectors.dtype not in wire.TYPE_NAMES:
            raise DataError(f"features of {self.vectors} cannot be served: save them as float32")
        if isinstance(source := pipeline.source, ArrayFiles):
            self.catalog, self.root, self.digests = opened, source.root, _digest_of(source)
            self._tree: Tree = LocalTree()
        else:
            assert isinstance(source, FileSource)
            files = PinnedFiles(source, pipeline.resources.cache, pipeline.threads)
            self.catalog = Catalog(table, Pipeline(files, len(table), pipeline.resources))
            self.root, self.digests = files.scan.root, files.digests[table.records]
            self._tree = files.tree
        self.catalog._pipeline.spelling = SERVER
        self.table_arrays = table_to_arrays(replace(table, records=np.arange(len(table))))
        self._gatherer = lru_cache(maxsize=64)(self._make_gatherer)
        self._copiers: dict[tuple[Pixels, bool], Gatherer] = {}
        self._decoded, self._lock = 0, Lock()
        self._dealer = lru_cache(maxsize=8)(GameDealer)

    def require_present(self) -> None:
        self._tree.require_present(self.root)

    def producer(self, pixels: Pixels) -> Producer:
        return self.catalog._pipeline.producer(row_format(pixels), self._decoder, self._device)

    def decoder_version(self, pixels: Pixels) -> str:
        """Names the code that shapes these rows."""
        if self.vectors:
            return ""
        # Arrays are resized by the decoders' code.
        return (
            self.producer(pixels).cache_key.get("decoder")
            or OpenCVDecoder(row_format(pixels)).version
        )

    def planner(
        self, part: Catalog, game: Game, seed: int, games: int | None, pixels: Pixels
    ) -> Planner:
        gatherers = (self._gatherer(pixels, 0), self._gatherer(pixels, 1))
        return Planner(part._table, self._dealer(part._table, game, seed, games), seed, gatherers)

    def images(self, pixels: Pixels, items: list[int], replicas: int | None = None) -> torch.Tensor:
        """As they are stored, so packed ones stay packed.

        With `replicas`, they belong to another of so many replicas, and get only spare memory.
        """
        with self._lock:
            if (key := (pixels, bool(replicas))) not in self._copiers:
                self._copiers[key] = self._make_copier(*key)
        copier = self._copiers[key]
        for tier in copier.store.tiers:
            if replicas and isinstance(tier, SpareRoom):
                tier.reserve(replicas)
        return copier.submit(self.catalog._table.records[items]).result()

    def newly_decoded(self) -> int:
        """How many images have been decoded since the last call."""
        with self._lock:
            stores = set(self.catalog._pipeline.stores.copy().values())
            stores.update(copier.store for copier in self._copiers.values())
            before, self._decoded = self._decoded, sum(store.counts["decoded"] for store in stores)
            return self._decoded - before

    def item_of(self, error: ImageError) -> int:
        return int(np.searchsorted(self.catalog._table.records, error._record or 0))

    def _make_gatherer(self, pixels: Pixels, side: int) -> Gatherer:
        # One thread each, as requests run side by side.
        gatherer = self.catalog._pipeline.gatherer(
            pixels, HOST, self._decoder, decode_on=self._device, threads=1
        )
        gatherer.kernel.buffers = _BUFFERS[side]
        return gatherer

    def _make_copier(self, pixels: Pixels, is_stand_in: bool) -> Gatherer:
        store, items = self._gatherer(pixels, 1).store, len(self.catalog)
        if is_stand_in:
            tiers = [SpareRoom(t, items) if isinstance(t, MemoryTier) else t for t in store.tiers]
            store = Store(store.producer, tiers, self.catalog._pipeline.workers)
        copier = Gatherer(store, store.producer.row_type, HOST, threads=1)
        copier.kernel.buffers = _BUFFERS[1]
        return copier


def classes_in_file(path: str, catalog: Catalog) -> list[str]:
    return class_names(path, catalog._table)


def _digest_of(source: ArrayFiles) -> NDArray[np.uint64]:
    """Reads every row once. A file that changes later fails to read."""
    digest = xxhash.xxh3_64(f"{source.dtype} {source.data.shape[1:]}".encode())
    for _, rows in source.in_chunks():
        digest.update(rows.tobytes())
    return np.array([digest.intdigest()], np.uint64)
