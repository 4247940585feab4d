"""A source whose items are boxes in the images of another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xxhash
from PIL import Image

from .._arrays import Hashes, Ints
from .._errors import OptionError
from .._images.boxes import Boxes
from .._images.choose import DecoderName
from .._images.row_format import RowFormat
from .._images.whole import as_png
from .._pixels import Pixels
from .._rows.disk_cache.folder import CacheFolder
from .._rows.producers.decoding import Decoding
from .._rows.producers.producer import Producer
from .._rows.producers.regions import RegionProducer, SceneProducer
from .._runtime.limits import default_threads
from .._runtime.stamps import Version, Versions, hash_texts
from .._runtime.threads import in_parallel
from .._table.columns import Column, ColumnReaders, text_column
from .._table.table import Table
from .source import Pinned, Scenes, Source


class RegionSource(Source):
    """Record i is box i in its scene, whose columns it has too."""

    layout = "regions"
    has_regions = True
    scenes: Scenes

    def __init__(
        self,
        scenes: Scenes,
        boxes: Boxes,
        table: Table,
        location: str,
        own_columns: Callable[[], ColumnReaders] = dict,
    ) -> None:
        self.scenes = scenes
        self._images, self._scene_of = scenes
        self._boxes = boxes
        self._own_columns = own_columns
        self.table = table
        self.location = location
        self.making = self._images.making
        self.keys_are_positions = self._images.keys_are_positions
        self.account = self._images.account

    def producer(self, wanted: RowFormat, decoding: Decoding) -> Producer:
        # DALI decodes an image again for every second box, so the host decodes.
        decoder = "opencv" if decoding.decoder == "auto" else decoding.decoder
        images = self._images.producer(wanted, decoding._replace(decoder=decoder, lands_on=None))
        if wanted.show == "scene":
            return SceneProducer(images, self._scene_of, self.describe)
        return RegionProducer(images, self._scene_of, self._boxes, self.describe)

    def require(self, pixels: Pixels, decoder: DecoderName) -> None:
        if decoder == "dali":
            raise OptionError("regions are cut out on the host: leave out decoder='dali'")
        self._images.require(replace(pixels, show="item"), decoder)

    def pictures(self, records: Sequence[int]) -> list[Image.Image]:
        """Cuts neighbours that have the same scene from one decoding."""
        pictures = []
        decoded = None
        for record in records:
            if self._scene_of[record] != decoded:
                decoded = self._scene_of.item(record)
                [scene] = self._images.pictures([decoded])
            cuts = self._boxes.take(np.array([record])).cuts(np.array([scene.size[::-1]]))
            if cuts.problems:
                raise self.unreadable(record, cuts.problems[0])
            top, left, height, width = cuts.windows[0].tolist()
            pictures.append(scene.crop((left, top, left + width, top + height)))
        return pictures

    def original(self, record: int) -> bytes:
        return as_png(np.asarray(self.pictures([record])[0]))

    def version(self, record: int) -> Version | None:
        version = self._images.version(self._scene_of.item(record))
        return version and version._replace(text=f"{version.text}\0{self._box_text(record)}")

    def versions(self, records: Ints) -> Versions:
        """Looks at each scene's file once."""
        scenes, places = np.unique(self._scene_of[records], return_inverse=True)
        known = self._images.versions(scenes)
        keys, seeds = hash_texts(self._with_boxes(known.keys[places], records))
        keys[known.keys[places] == 0] = 0
        return Versions(keys, seeds, known.inodes[places], lambda at: known.moved_at(places[at]))

    def digests_of(self, records: Ints) -> list[int]:
        scenes, places = np.unique(self._scene_of[records], return_inverse=True)
        digests = np.array(self._images.digests_of(scenes), np.uint64)
        texts = self._with_boxes(digests[places], records)
        return [xxhash.xxh3_64_intdigest(text.encode()) for text in texts]

    def columns(self) -> ColumnReaders:
        def inherit(name: str) -> Column:
            return of_scenes[name]()[self._scene_of]

        of_scenes = self._images.columns()
        inherited = {name: partial(inherit, name) for name in of_scenes}
        return {**inherited, **self._own_columns(), "scene": self._scene_keys, "box": self._shares}

    def describe(self, record: int) -> str:
        fragment = self.table.keys[record].rpartition("#")[2]
        return f"{self._images.describe(self._scene_of.item(record))}#{fragment}"

    def require_present(self) -> None:
        self._images.require_present()

    def require_files(self, table: Table) -> None:
        is_shown = np.isin(self._images.table.records, self._scene_of[table.records])
        self._images.require_files(self._images.table.select(is_shown))

    def filling_threads(self, cores: int) -> int:
        return self._images.filling_threads(cores)

    def pinned(self, records: Ints, cache: CacheFolder | None, threads: int) -> Pinned:
        images, root, _ = self._images.pinned(self._images.table.records, cache, threads)
        scenes = Scenes(images, self._scene_of)
        pinned = RegionSource(scenes, self._boxes, self.table, self.location, self._own_columns)
        return Pinned(pinned, root, np.array(pinned.digests_of(records), np.uint64))

    def _box_text(self, record: int) -> str:
        """All that says which pixels of its scene a record has. Stored hashes rely on it."""
        text = " ".join(map(repr, self._boxes.values[record].tolist()))
        if self._boxes.are_shares:
            text += " in shares"
        return text

    def _with_boxes(self, hashes: Hashes, records: Ints) -> list[str]:
        pairs = zip(hashes.tolist(), records.tolist(), strict=True)
        return [f"{of_scene}\0{self._box_text(record)}" for of_scene, record in pairs]

    def _scene_keys(self) -> Column:
        return text_column(self._images.table.keys)[self._scene_of]

    def _shares(self) -> Column:
        sizes = self._boxes.drawn_on
        if self._boxes.are_shares:
            sizes = np.ones((len(self.table), 2), np.int64)
        if sizes is None:
            sizes = self._sizes_of_scenes()[self._scene_of]
        return self._boxes.shares(sizes).astype(np.float32)

    def _sizes_of_scenes(self) -> Ints:
        sizes = np.ones((len(self._images.table), 2), np.int64)
        threads = self.filling_threads(default_threads())
        for scenes, found in in_parallel(self._images.sizes_of, np.unique(self._scene_of), threads):
            sizes[scenes] = found
        return sizes
