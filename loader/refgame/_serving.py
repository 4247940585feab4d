"""The service's one way into the library, beside the public names.

Both ship in one package, so this may change with any release.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ._arrays import Ints
from ._cli.advice import Advice as Advice, none_as_false as none_as_false
from ._cli.demo_set import draw_demo_set as draw_demo_set
from ._errors import DataError, ImageError, some as some
from ._games.dealer import GameDealer, require_batch_size as require_batch_size
from ._games.game import Game
from ._games.holdout import HOLD_OUT_FORM as HOLD_OUT_FORM, parse_hold_out as parse_hold_out
from ._images.choose import DecoderName as DecoderName
from ._images.opencv import OpenCVDecoder
from ._images.whole import media_type as media_type
from ._kernels.devices.choose import find_device, parse_device
from ._kernels.devices.device import HOST
from ._loader.catalog import Catalog, opened_of, table_of
from ._loader.dealt import Dealing as Dealing
from ._loader.info import chosen_columns as chosen_columns
from ._loader.opened import Opened
from ._loader.planner import Planner as Planner, kept_plans
from ._loader.players import RECEIVER, SENDER
from ._loader.records import records_of as records_of
from ._loader.schedule import Schedule as Schedule, checked_epoch as checked_epoch
from ._loader.sheet import contact_sheet as contact_sheet
from ._options import byte_count as byte_count, whole as whole
from ._pixels import Pixels, parse_pixels as parse_pixels, row_format as row_format
from ._remote import wire as wire
from ._rows.gatherer import Gatherer
from ._rows.producers.producer import Producer
from ._rows.shortage import SERVER
from ._rows.store import Store
from ._runtime.buffers import BufferPool
from ._runtime.limits import default_threads as default_threads
from ._runtime.locks import Lock as Lock
from ._runtime.threads import in_parallel, unless_abandoned as unless_abandoned
from ._table.columns import holds_texts as holds_texts
from ._table.narrow import class_names
from ._table.serialize import table_to_arrays
from ._table.table import HoldOut
from ._version import VERSION as VERSION

# One pool for each player, whatever the pixels, so that clients cannot pile up idle buffers.
_BUFFERS = (BufferPool(most_idle=4), BufferPool(most_idle=4))
# For each gatherer, as requests run side by side.
_THREADS = 1


class Served:
    """A catalog of files that is pinned to their contents, so that replicas can be compared.

    Replies leave from the host, so rows stay there. `device` only decodes.
    """

    def __init__(self, catalog: Catalog, decoder: DecoderName, device: str) -> None:
        self._decoder = decoder
        asked = parse_device(device)
        # A service's workers spread over the GPUs, unless the user has named one.
        self._device = find_device(None if device == "cuda" else asked)
        self._table = table_of(catalog)
        opened = opened_of(catalog)
        self.vectors = opened.source.vectors
        """The type of the rows, if they are no images."""
        if self.vectors and self.vectors.dtype not in wire.TYPE_NAMES:
            raise DataError(f"features of {self.vectors} cannot be served: save them as float32")

        resources = opened.resources._replace(spelling=SERVER)
        pinned = opened.source.pinned(self._table.records, resources.cache, opened.stores.threads)
        self._source, self.root, self.digests = pinned
        self.keys_are_positions = pinned.source.keys_are_positions
        self.has_regions = pinned.source.has_regions
        reopened = Opened(pinned.source, len(self._table), resources)
        self.catalog = Catalog(self._table, reopened)

        self._stores = reopened.stores
        self._store = lru_cache(maxsize=64)(self._find_store)
        self._gatherer = lru_cache(maxsize=64)(self._make_gatherer)
        self._copier = cache(_make_copier)
        self._dealer = lru_cache(maxsize=8)(_make_dealer)
        self._plans = kept_plans()
        self._decoded = 0
        self._lock = Lock()

    def table_arrays(self, splits: Mapping[str, Catalog] = {}) -> dict[str, NDArray[Any]]:
        """The table for a client, with these parts of `catalog` as further splits."""
        records = self._table.records
        hold_outs = {
            name: HoldOut(np.isin(records, table_of(part).records), frozenset(part.classes))
            for name, part in splits.items()
        }
        table = replace(self._table, records=np.arange(len(records)), hold_outs=hold_outs)
        return table_to_arrays(table)

    def require_present(self) -> None:
        self._source.require_present()

    def producer(self, pixels: Pixels) -> Producer:
        return self._stores.producer(row_format(pixels), self._decoder, self._device)

    def decoder_version(self, pixels: Pixels) -> str:
        """Names the code that shapes these rows."""
        if self.vectors:
            return ""
        # An array's producer names no decoder, but it resizes with the same code as OpenCV's.
        return (
            self.producer(pixels).cache_key.get("decoder")
            or OpenCVDecoder(row_format(pixels)).version
        )

    def dealing(
        self, part: Catalog, game: Game, seed: int, games: int | None, columns: Sequence[str]
    ) -> Dealing:
        return Dealing(part, self._dealer(part, game, seed, games), seed, columns)

    def planner(
        self,
        part: Catalog,
        game: Game,
        seed: int,
        games: int | None,
        pixels: Pixels,
        columns: Sequence[str],
    ) -> Planner:
        dealer = self._dealer(part, game, seed, games)
        gatherers = (self._gatherer(pixels, SENDER), self._gatherer(pixels, RECEIVER))
        return Planner(part, dealer, seed, gatherers, columns, self._plans)

    def images(self, pixels: Pixels, items: list[int], replicas: int | None) -> torch.Tensor:
        """As they are stored, so packed ones stay packed.

        With `replicas`, they belong to another of so many replicas, and get only spare memory.
        """
        store = self._store(pixels)
        if replicas:
            store = self._stores.standing_in(store, replicas)
        return self._copier(store).submit(self._table.records[items]).result()

    def original(self, item: int) -> bytes:
        return self._source.original(self._table.records.item(item))

    def file_paths(self, items: list[int]) -> list[str]:
        digests = self.digests_of(items).numpy().view(np.uint64).tolist()
        return list(map(wire.file_path, items, digests))

    def digests_of(self, items: list[int]) -> torch.Tensor:
        """The hashes that fixed games know these items by, with their bits as int64."""
        records, places = np.unique(self._table.records[items], return_inverse=True)
        chunks = in_parallel(self._source.digests_of, records, 1)
        digests = np.array([digest for _, chunk in chunks for digest in chunk], np.uint64)
        return torch.from_numpy(digests[places].view(np.int64))

    def newly_decoded(self) -> int:
        """How many images have been decoded since the last call."""
        with self._lock:
            before = self._decoded
            self._decoded = self._stores.counts()["decoded"]
            return self._decoded - before

    def items_of(self, records: Ints) -> list[int]:
        items: list[int] = np.searchsorted(self._table.records, records).tolist()
        return items

    def item_of(self, error: ImageError) -> int:
        return int(np.searchsorted(self._table.records, error._record or 0))

    def _find_store(self, pixels: Pixels) -> Store:
        store = self._stores.keeping(row_format(pixels), self.producer(pixels), HOST)
        # Without a disk cache, regions that are another replica's could crowd our own out of RAM.
        if self._stores.has_disk_cache:
            store.expect(self._table.records)
        return store

    def _make_gatherer(self, pixels: Pixels, side: int) -> Gatherer:
        return Gatherer(self._store(pixels), self.vectors or pixels, HOST, _THREADS, _BUFFERS[side])


def _make_dealer(part: Catalog, game: Game, seed: int, games: int | None) -> GameDealer:
    return GameDealer(table_of(part), game, seed, games, part.columns)


def _make_copier(store: Store) -> Gatherer:
    return Gatherer(store, store.producer.row_type, HOST, _THREADS, _BUFFERS[RECEIVER])


def of_classes(catalog: Catalog, names: Collection[str]) -> Catalog:
    """Those of these classes that the catalog has, numbered anew. It may have no items."""
    return Catalog(table_of(catalog).of_classes(names), opened_of(catalog))


def classes_in_file(path: str, catalog: Catalog) -> list[str]:
    return class_names(path, table_of(catalog))
