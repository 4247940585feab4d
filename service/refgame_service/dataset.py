"""One served data set. All its methods block, so they run on threads."""

import io
import json
import math
import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import torch
import xxhash
from fastapi import HTTPException

from refgame import Catalog, Game, ImageError, OptionError, Pixels, ResourceError
from refgame._serving import (
    Planner,
    Schedule,
    Served,
    chosen_columns,
    contact_sheet,
    encode_with_texts,
    parse_pixels,
    row_format,
    some,
    whole,
    wire,
)

from . import metrics
from .columns import ServedColumns
from .schemas import BatchQuery, DatasetInfo, FormatQuery, GameQuery, RowFormatInfo
from .settings import Settings

PREVIEW_GAMES = 6
_OUTPUT_OPTIONS = ("color", "max_value", "mean", "std")


class Dataset:
    def __init__(self, name: str, path: str, settings: Settings) -> None:
        self.name = name
        opened = Catalog.open(
            path,
            cache_dir={None: ..., "none": None}.get(settings.cache_dir, settings.cache_dir),
            image_column=settings.image_column.get(name),
            class_column=settings.class_column.get(name),
            memory=settings.memory,
            threads=settings.threads,
            on_error="skip" if settings.skip_bad else "raise",
        )
        self._data = Served(opened, settings.decoder, settings.device)
        self.catalog = catalog = self._data.catalog
        self.vectors = vectors = self._data.vectors
        self._formats = [Pixels()] if vectors else list(map(parse_pixels, settings.pixels))
        self._splits = catalog.splits
        self.columns = ServedColumns(catalog, self._data.root, settings.max_response)
        self._served = lru_cache(maxsize=64)(self._find_served)

        producers = {row_format(pixels): self._data.producer(pixels) for pixels in self._formats}
        packed = self._data.packed_table
        digest = xxhash.xxh3_128(self._data.digests.astype("<u8").tobytes())
        for column in packed.values():
            digest.update(column.tobytes())
        digest.update(str(sorted(set(map(self._data.decoder_version, self._formats)))).encode())
        self.fingerprint = digest.hexdigest()

        served = {wanted: producer.name for wanted, producer in producers.items() if not vectors}
        self.info = DatasetInfo(
            name=name,
            fingerprint=self.fingerprint,
            classes=[text.encode(errors="replace").decode() for text in catalog.classes],
            splits=list(self._splits),
            photos=len(catalog.items("photo")),
            sketches=len(catalog.items("sketch")),
            row_formats=[RowFormatInfo(**f.spelled(), decoder=used) for f, used in served.items()],
            features=str(vectors) if vectors else None,
        )
        facts = {"fingerprint": self.fingerprint, "most_bytes": str(settings.max_response)}
        facts["columns"] = "1"  # The version of that route.
        facts["formats"] = json.dumps({str(wanted): used for wanted, used in served.items()})
        if vectors:
            facts["vectors"] = json.dumps([vectors.shape, wire.TYPE_NAMES[vectors.dtype]])
            # A client that knows only images quotes this when it finds no format of its own.
            facts["formats"] = json.dumps(
                {f"features of {vectors}, which need a newer refgame": ""}
            )
        self.table = wire.encode({k: torch.from_numpy(v.copy()) for k, v in packed.items()}, facts)

    @property
    def default_pixels(self) -> Pixels:
        return self._formats[0]

    def require_folder(self) -> None:
        try:
            self._data.require_present()
        except ResourceError:
            raise HTTPException(503, "a data set's folder is gone", {"Retry-After": "5"}) from None

    def served(self, query: FormatQuery) -> Pixels:
        """The operator's pixels for a row format."""
        if self.vectors:
            shaping = {*FormatQuery.model_fields, *_OUTPUT_OPTIONS, "dtype"}
            if named := query.model_dump(include=shaping, exclude_defaults=True):
                raise OptionError(f"features keep their values: leave out {some(named)}")
            return self.default_pixels
        given = {name: getattr(query, name) for name in FormatQuery.model_fields}
        return self._served(**{name: value for name, value in given.items() if value})

    def _find_served(self, **given: str) -> Pixels:
        wanted = {"packed": "0"} | given  # Nobody gets a loss that they did not ask for.
        for pixels in self._formats:
            # A client that spells a whole format out leaves out only what is at its default.
            is_whole = given.keys() >= {"size", "resample", "fit", "background"}
            spelled = ({} if is_whole else row_format(pixels).spelled()) | wanted
            text = ",".join([spelled.pop("size"), *map("=".join, spelled.items())])
            with suppress(OptionError):  # The given values may not go with this format's others.
                if row_format(parse_pixels(text)) == row_format(pixels):
                    return pixels
        listed = " and ".join(str(row_format(pixels)) for pixels in self._formats)
        hint = ". Packed rows lose a little, so ask for them with packed=1"
        is_missed = "packed" not in given and any(pixels.packed for pixels in self._formats)
        raise OptionError(f"that row format is not served, only {listed}{hint * is_missed}")

    def pixels(self, query: BatchQuery) -> Pixels:
        if self.vectors:
            return self.served(query)
        given = {name: value for name in _OUTPUT_OPTIONS if (value := getattr(query, name))}
        return replace(self.served(query), dtype=getattr(torch, query.dtype), **given)

    def item_bytes(self, pixels: Pixels) -> int:
        """Of one image or row in a batch."""
        return (
            self.vectors.nbytes if self.vectors else math.prod(pixels.shape) * pixels.dtype.itemsize
        )

    def row_bytes(self, query: FormatQuery) -> int:
        """Of one row as it is stored."""
        served = self.served(query)
        return self.vectors.nbytes if self.vectors else row_format(served).kept_bytes

    def batch(self, query: BatchQuery, step: int) -> list[memoryview]:
        planner = self._planner(query, query.games, self.pixels(query))
        columns = chosen_columns(self._part(query).columns, query.columns)
        planner = planner._replace(columns=columns)
        games = planner.dealer.games
        whole("rank", query.rank, 0, query.world_size - 1)
        whole("start", query.start, 0, games - 1)
        whole("epoch", query.epoch, 0, (2**63 - 1) // games - 1)
        schedule = Schedule(
            games, query.batch_size, query.drop_last, query.rank, query.world_size, query.start
        )
        if step >= len(schedule):
            raise OptionError(f"the epoch has {len(schedule)} steps; got step {step}")
        sender, target, candidates, info = planner.batch(schedule, query.epoch, step)
        tensors = {"sender": sender, "target": target, "candidates": candidates, **info}
        facts = {"fingerprint": self.fingerprint, "steps": str(len(schedule))}
        return encode_with_texts(tensors, facts)

    def images(
        self, query: FormatQuery, numbers: list[int], replicas: int | None
    ) -> list[memoryview]:
        whole("an item", max(numbers), 0, len(self.catalog) - 1)
        rows = self._data.images(self.served(query), numbers, replicas)
        return wire.encode({"items": torch.tensor(numbers), "images": rows}, {})

    def preview(self, query: GameQuery) -> list[memoryview]:
        if self.vectors:
            raise OptionError(f"there are no images to show, only features of {self.vectors}")
        pixels = replace(self.default_pixels, color="rgb", dtype=torch.uint8)
        planner = self._planner(query, PREVIEW_GAMES, pixels)
        batch = planner.batch(Schedule(PREVIEW_GAMES, PREVIEW_GAMES, False, 0, 1), 0, 0)
        file = io.BytesIO()
        contact_sheet(batch, list(planner.table.classes)).save(file, "PNG", compress_level=1)
        return [memoryview(file.getvalue())]

    def count_decoded(self) -> None:
        metrics.DECODED.labels(self.name).inc(self._data.newly_decoded())

    def explain(self, error: ImageError) -> dict[str, object]:
        detail = str(error).replace(self._data.root + os.sep, "")
        return {"detail": detail, "item": self._data.item_of(error)}

    def _part(self, query: GameQuery) -> Catalog:
        # Without a split, the games would mix training and test images.
        if (split := query.split) not in self._splits and (
            split is not None or len(self._splits) > 1
        ):
            raise OptionError(
                f"split must be one of the data set's: {some(self._splits) or 'it has none'}"
            )
        return self.catalog if split is None else self._splits[split]

    def _planner(self, query: GameQuery, games: int | None, pixels: Pixels) -> Planner:
        part = self._part(query)
        rules = query.model_dump(include=GameQuery.model_fields.keys() - {"seed", "split"})
        return self._data.planner(part, Game(**rules), query.seed, games, pixels)
