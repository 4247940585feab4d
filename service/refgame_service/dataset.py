"""One served data set. All its methods block, so they run on threads."""

import io
import json
import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch
import xxhash
from fastapi import HTTPException

from refgame import Catalog, Game, ImageError, OptionError, Pixels
from refgame._assemble.choose import make_kernel
from refgame._assemble.kernel import Kernel
from refgame._cache.contents import PinnedFiles
from refgame._catalog.packing import pack_table
from refgame._decode.choose import make_decoder
from refgame._errors import some
from refgame._games.dealer import GameDealer
from refgame._loader.feed import Feed, Player
from refgame._loader.placement import find_device, parse_device
from refgame._loader.schedule import Schedule
from refgame._options import whole
from refgame._pixels import parse_pixels, row_format
from refgame._remote import wire
from refgame._sheet import contact_sheet
from refgame._store.decoding import FileOrigin
from refgame._store.stores import Resources, Stores
from refgame._system.buffers import BufferPool

from .schemas import BatchQuery, DatasetInfo, FormatQuery, GameQuery, RowFormatInfo
from .settings import Settings

PREVIEW_GAMES = 6
# One pool for each player, whatever the pixels, so that clients cannot pile up idle buffers.
_BUFFERS = (BufferPool(most_idle=4), BufferPool(most_idle=4))


class Dataset:
    def __init__(self, name: str, path: str, settings: Settings) -> None:
        self.name, self._decoder = name, settings.decoder
        self._device = find_device(parse_device(settings.device))
        self._formats = [parse_pixels(text) for text in settings.pixels]
        opened = Catalog.open(
            path,
            cache_dir={None: ..., "none": None}.get(settings.cache_dir, settings.cache_dir),
            threads=settings.threads,
            on_error="skip" if settings.skip_bad else "raise",
        )
        origin, table, threads = opened._stores.origin, opened._table, opened._stores.threads
        assert isinstance(origin, FileOrigin)
        files = PinnedFiles(origin.files, origin.cache, threads)
        resources = Resources.checked(settings.memory, threads)
        self._root = files.scan.root
        self._stores = Stores(replace(origin, files=files), len(table), resources)
        self.catalog = Catalog(table, self._stores, opened.layout)
        self._splits = self.catalog.splits
        self._served = lru_cache(maxsize=64)(self._find_served)
        self._dealer = lru_cache(maxsize=8)(self._make_dealer)

        formats = [row_format(pixels) for pixels in self._formats]
        decoders = [make_decoder(self._decoder, wanted, self._device, 1) for wanted in formats]
        packed = pack_table(replace(table, records=np.arange(len(table))))
        digest = xxhash.xxh3_128(files.digests[table.records].astype("<u8").tobytes())
        for column in packed.values():
            digest.update(column.tobytes())
        digest.update(str(sorted({decoder.version for decoder in decoders})).encode())
        self.fingerprint = digest.hexdigest()
        served = {wanted: decoder.name for wanted, decoder in zip(formats, decoders, strict=True)}
        self.info = DatasetInfo(
            name=name,
            fingerprint=self.fingerprint,
            classes=[text.encode(errors="replace").decode() for text in table.classes],
            splits=list(self._splits),
            photos=len(table.items("photo")),
            sketches=len(table.items("sketch")),
            row_formats=[RowFormatInfo(**f.spelled(), decoder=used) for f, used in served.items()],
        )
        facts = {"fingerprint": self.fingerprint, "most_bytes": str(settings.max_response)}
        facts["formats"] = json.dumps({str(wanted): used for wanted, used in served.items()})
        self.table = wire.encode({k: torch.from_numpy(v.copy()) for k, v in packed.items()}, facts)

    @property
    def default_pixels(self) -> Pixels:
        return self._formats[0]

    def require_folder(self) -> None:
        # A lost mount may leave an empty one.
        with suppress(OSError), os.scandir(self._root) as entries:
            if any(entries):
                return
        raise HTTPException(503, "a data set's folder is gone", {"Retry-After": "5"})

    def served(self, query: FormatQuery) -> Pixels:
        """The operator's pixels for a row format."""
        given = {name: getattr(query, name) for name in FormatQuery.model_fields}
        return self._served(**{name: value for name, value in given.items() if value})

    def _find_served(self, **given: str) -> Pixels:
        for pixels in self._formats:
            spelled = row_format(pixels).spelled() | given
            text = ",".join([spelled.pop("size"), *map("=".join, spelled.items())])
            if row_format(parse_pixels(text)) == row_format(pixels):
                return pixels
        listed = " and ".join(str(row_format(pixels)) for pixels in self._formats)
        raise OptionError(f"that row format is not served, only {listed}")

    def pixels(self, query: BatchQuery) -> Pixels:
        names = ("color", "max_value", "mean", "std")
        given = {name: value for name in names if (value := getattr(query, name))}
        return replace(self.served(query), dtype=getattr(torch, query.dtype), **given)

    def batch(self, query: BatchQuery, step: int) -> list[memoryview]:
        feed = self._feed(query, query.games, self.pixels(query))
        games = feed.dealer.games
        whole("rank", query.rank, 0, query.world_size - 1)
        whole("start", query.start, 0, games - 1)
        whole("epoch", query.epoch, 0, (2**63 - 1) // games - 1)
        schedule = Schedule(
            games, query.batch_size, query.drop_last, query.rank, query.world_size, query.start
        )
        if step >= len(schedule):
            raise OptionError(f"the epoch has {len(schedule)} steps; got step {step}")
        sender, target, candidates, info = feed.order(schedule, query.epoch, step).deliver()
        tensors = {"sender": sender, "target": target, "candidates": candidates, **info}
        return wire.encode(tensors, {"fingerprint": self.fingerprint, "steps": str(len(schedule))})

    def images(self, query: FormatQuery, numbers: list[int]) -> list[memoryview]:
        whole("an item", max(numbers), 0, len(self.catalog) - 1)
        pixels, items = (
            replace(self.served(query), color="rgb", dtype=torch.uint8),
            np.array(numbers),
        )
        store, kernel, *_ = self._player(pixels, 1)
        records = self.catalog._table.records[items]
        rows = store.assemble(
            records, store.request(records), partial(kernel.assemble, shape=items.shape)
        )
        return wire.encode({"items": torch.from_numpy(items), "images": rows}, {})

    def preview(self, query: GameQuery) -> list[memoryview]:
        pixels = replace(self.default_pixels, color="rgb", dtype=torch.uint8)
        feed = self._feed(query, PREVIEW_GAMES, pixels)
        batch = feed.order(Schedule(PREVIEW_GAMES, PREVIEW_GAMES, False, 0, 1), 0, 0).deliver()
        file = io.BytesIO()
        contact_sheet(batch, list(feed.table.classes)).save(file, "PNG", compress_level=1)
        return [memoryview(file.getvalue())]

    def explain(self, error: ImageError) -> dict[str, object]:
        item = np.searchsorted(self.catalog._table.records, error._record or 0)
        return {"detail": str(error).replace(self._root + os.sep, ""), "item": int(item)}

    def _feed(self, query: GameQuery, games: int | None, pixels: Pixels) -> Feed:
        rules = query.model_dump(include=GameQuery.model_fields.keys() - {"seed", "split"})
        dealer = self._dealer(query.split, Game(**rules), query.seed, games)
        players = (self._player(pixels, 0), self._player(pixels, 1))
        return Feed(dealer.cast.table, dealer, query.seed, players)

    def _make_dealer(
        self, split: str | None, game: Game, seed: int, games: int | None
    ) -> GameDealer:
        # Without a split, the games would mix training and test images.
        if split not in self._splits and (split is not None or len(self._splits) > 1):
            raise OptionError(
                f"split must be one of the data set's: {some(self._splits) or 'it has none'}"
            )
        catalog = self.catalog if split is None else self._splits[split]
        return GameDealer(catalog._table, game, seed, games)

    def _player(self, pixels: Pixels, side: int) -> Player:
        store = self._stores.get(self._device, self._decoder, row_format(pixels))
        return Player(store, _kernel(pixels, self._device, side), pixels, None)


@lru_cache(maxsize=64)
def _kernel(pixels: Pixels, device: torch.device, side: int) -> Kernel:
    # One thread each, as requests run side by side.
    kernel = make_kernel(pixels, device, threads=1)
    kernel.buffers = kernel.buffers and _BUFFERS[side]
    return kernel
