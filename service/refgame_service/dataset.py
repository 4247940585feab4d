"""One served data set. All its methods block, so they run on threads."""

import io
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import torch
from fastapi import HTTPException

from refgame import Catalog, Game, OptionError, Pixels, ResourceError
from refgame._serving import (
    Dealing,
    Planner,
    Schedule,
    Served,
    checked_epoch,
    contact_sheet,
    none_as_false,
    parse_pixels,
    require_batch_size,
    row_format,
    some,
    whole,
    wire,
)

from . import metrics
from .column_route import ServedColumns
from .fingerprint import full_fingerprint, rows_fingerprint
from .parts import Parts
from .schemas import (
    STEPS_HEADER,
    BatchQuery,
    Body,
    DatasetInfo,
    FormatQuery,
    GameQuery,
    RowFormatInfo,
    Rules,
    SplitInfo,
    StepQuery,
    valid_texts,
)
from .settings import Settings

PREVIEW_GAMES = 6
_OUTPUT_OPTIONS = ("color", "max_value", "mean", "std", "channels_last")
# What comes with each image: its item, its class and so on.
INFO_BYTES = 32


class Dataset:
    def __init__(self, name: str, path: str, settings: Settings) -> None:
        self.name = name
        self.most_response = settings.max_response
        opened = Catalog.open(
            path,
            layout=settings.layout.get(name, "auto"),
            classes=settings.classes.get(name),
            cache_dir={None: ..., "none": None}.get(settings.cache_dir, settings.cache_dir),
            image_column=settings.image_column.get(name),
            class_column=none_as_false(settings.class_column.get(name)),
            box_format=none_as_false(settings.box_format.get(name)),
            memory=settings.memory,
            threads=settings.threads,
            on_error="skip" if settings.skip_bad else "raise",
        )
        self.data = Served(opened, settings.decoder, settings.device)
        self.catalog = self.data.catalog
        self.vectors = self.data.vectors
        self._formats = [Pixels()] if self.vectors else list(map(parse_pixels, settings.pixels))
        self._parts = Parts(name, self.catalog, settings)
        self.columns = ServedColumns(self.catalog, self.data.root, settings.max_response)
        self._served = lru_cache(maxsize=64)(self._find_served)
        self.batch_bytes = lru_cache(maxsize=256)(self._count_batch_bytes)
        """The most that a batch's reply can take. It blocks only if the query has columns."""
        self._epoch_of = lru_cache(maxsize=16)(self._read_epoch)

        self._decoders = {
            row_format(pixels): self.data.producer(pixels).name
            for pixels in self._formats
            if not self.vectors
        }
        of_rows = rows_fingerprint(self.data, set(map(self.data.decoder_version, self._formats)))
        self.fingerprint = full_fingerprint(of_rows, self.catalog, self._parts)
        self.info = self._describe()
        self.table = self._encode_table(of_rows)

    def _describe(self) -> DatasetInfo:
        parts = self._parts
        return DatasetInfo(
            name=self.name,
            fingerprint=self.fingerprint,
            **dict(SplitInfo.of(self.catalog)),
            splits=list(parts.splits),
            split_contents={split: SplitInfo.of(part) for split, part in parts.splits.items()},
            hold_outs=parts.hold_outs,
            class_lists={key: valid_texts(names) for key, names in parts.class_lists.items()},
            row_formats=[
                RowFormatInfo(**rows.spelled(), decoder=decoder)
                for rows, decoder in self._decoders.items()
            ],
            features=str(self.vectors) if self.vectors else None,
        )

    def _encode_table(self, of_rows: str) -> list[memoryview]:
        """The reply that `Catalog.connect` begins with."""
        facts = {
            "fingerprint": self.fingerprint,
            "rows_fingerprint": of_rows,
            "most_bytes": str(self.most_response),
            "columns": "1",  # The version of that route.
            "formats": json.dumps({str(rows): decoder for rows, decoder in self._decoders.items()}),
        }
        if self.data.keys_are_positions:
            facts["keys_are_positions"] = "1"
        if self.data.has_regions:
            facts["regions"] = "1"
        if self.vectors:
            facts["vectors"] = json.dumps([self.vectors.shape, wire.TYPE_NAMES[self.vectors.dtype]])
        arrays = self.data.table_arrays(self._parts.operators_splits)
        tensors = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
        return wire.encode(tensors, facts)

    @property
    def default_pixels(self) -> Pixels:
        return self._formats[0]

    def require_folder(self) -> None:
        try:
            self.data.require_present()
        except ResourceError:
            raise HTTPException(503, "a data set's folder is gone", {"Retry-After": "5"}) from None

    def served(self, query: FormatQuery) -> Pixels:
        """The operator's pixels for a row format."""
        if self.vectors:
            shaping = {*FormatQuery.model_fields, *_OUTPUT_OPTIONS, "dtype"}
            named = query.model_dump(include=shaping, exclude_defaults=True)
            if named:
                raise OptionError(f"features keep their values: leave out {some(named)}")
            return self.default_pixels
        given = {name: getattr(query, name) for name in FormatQuery.model_fields}
        return self._served(**{name: value for name, value in given.items() if value})

    def _find_served(self, **given: str) -> Pixels:
        # Nobody gets a loss, or a scene in place of a region, that they did not ask for.
        wanted = {"packed": "0", "show": "item"} | given
        # A client that spells a whole format out leaves out only what is at its default.
        is_whole = given.keys() >= {"size", "resample", "fit", "background"}
        for pixels in self._formats:
            spelled = ({} if is_whole else row_format(pixels).spelled()) | wanted
            text = ",".join([spelled.pop("size"), *map("=".join, spelled.items())])
            with suppress(OptionError):  # The given values may not go with this format's others.
                if row_format(parse_pixels(text)) == row_format(pixels):
                    return pixels
        listed = " and ".join(str(row_format(pixels)) for pixels in self._formats)
        if "packed" not in given and any(pixels.packed for pixels in self._formats):
            listed += ". Packed rows lose a little, so ask for them with packed=1"
        raise OptionError(f"that row format is not served, only {listed}")

    def pixels(self, query: BatchQuery) -> Pixels:
        if self.vectors:
            return self.served(query)
        given = {name: getattr(query, name) for name in _OUTPUT_OPTIONS if getattr(query, name)}
        return replace(self.served(query), dtype=getattr(torch, query.dtype), **given)

    def _count_batch_bytes(self, query: BatchQuery) -> int:
        pixels = self.pixels(query)
        games = query.batch_size
        image = INFO_BYTES + self.columns.most_bytes_per_image(query.columns)
        if self.vectors:
            image += self.vectors.nbytes
        else:
            image += math.prod(pixels.shape) * pixels.dtype.itemsize
        if query.distractors == "batch":  # A pool also has `correct`, a byte for each pair.
            return games * (2 * image + games)
        return games * (1 + query.candidates) * image

    def row_bytes(self, query: FormatQuery) -> int:
        """Of one row as it is stored."""
        served = self.served(query)
        return self.vectors.nbytes if self.vectors else row_format(served).kept_bytes

    def batch(self, query: BatchQuery, step: int) -> Body:
        planner, schedule = self._epoch_of(query)
        require_step(schedule, step)
        sender, target, candidates, info = planner.batch(schedule, query.epoch, step)
        if query.channels_last:  # They lie so in memory already, and only their shapes change.
            sender = sender.movedim(-3, -1)
            candidates = candidates.movedim(-3, -1)
        tensors = {"sender": sender, "target": target, "candidates": candidates, **info}
        facts = {"fingerprint": self.fingerprint, "steps": str(len(schedule))}
        return Body(wire.encode(tensors, facts), {STEPS_HEADER: facts["steps"]})

    def images(self, query: FormatQuery, numbers: list[int], replicas: int | None) -> Body:
        whole("an item", max(numbers), 0, len(self.catalog) - 1)
        rows = self.data.images(self.served(query), numbers, replicas)
        return Body(wire.encode({"items": torch.tensor(numbers), "images": rows}))

    def digests(self, numbers: list[int]) -> Body:
        whole("an item", max(numbers), 0, len(self.catalog) - 1)
        return Body(wire.encode({"digests": self.data.digests_of(numbers)}))

    def preview(self, query: GameQuery) -> Body:
        if self.vectors:
            raise OptionError(f"there are no images to show, only features of {self.vectors}")
        pixels = replace(self.default_pixels, color="rgb", dtype=torch.uint8)
        planner = self.planner(query, PREVIEW_GAMES, pixels)
        schedule = Schedule(PREVIEW_GAMES, PREVIEW_GAMES, drop_last=False, rank=0, world_size=1)
        batch = planner.batch(schedule, epoch=0, step=0)
        file = io.BytesIO()
        contact_sheet([batch], list(planner.table.classes)).save(file, "PNG", compress_level=1)
        return Body([memoryview(file.getvalue())])

    def count_decoded(self) -> None:
        metrics.DECODED.labels(self.name).inc(self.data.newly_decoded())

    def planner(
        self, query: GameQuery, games: int | None, pixels: Pixels, columns: Sequence[str] = ()
    ) -> Planner:
        part = self._parts.chosen(query.split, query.class_list)
        return self.data.planner(part, self._game_of(query), query.seed, games, pixels, columns)

    def dealing(self, query: StepQuery) -> Dealing:
        part = self._parts.chosen(query.split, query.class_list)
        columns = self.columns.named(query.columns)
        return self.data.dealing(part, self._game_of(query), query.seed, query.games, columns)

    def _read_epoch(self, query: BatchQuery) -> tuple[Planner, Schedule]:
        columns = self.columns.named(query.columns)
        planner = self.planner(query, query.games, self.pixels(query), columns)
        return planner, schedule_of(query, planner)

    def _game_of(self, query: Rules) -> Game:
        rules = query.model_dump(include=set(Rules.model_fields))
        rules["within"] = self.columns.read(query.within)
        return Game(**rules)


def schedule_of(query: StepQuery, dealing: Dealing) -> Schedule:
    dealer = dealing.dealer
    require_batch_size(dealer, query.batch_size)
    whole("rank", query.rank, 0, query.world_size - 1)
    whole("start", query.start, 0, dealer.games - 1)
    checked_epoch(query.epoch, dealer.games)
    schedule = Schedule.of(dealer, query.batch_size, query.drop_last, query.rank, query.world_size)
    return replace(schedule, start=query.start)


def require_step(schedule: Schedule, step: int) -> None:
    if step >= len(schedule):
        raise OptionError(f"the epoch has {len(schedule)} steps; got step {step}")
