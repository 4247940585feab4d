"""Reads the images of records, as they are."""

import base64
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image

from .._errors import OptionError
from .._images.row_format import Show
from .._images.whole import media_type
from .._options import one_of
from .._runtime.threads import Ahead
from .._sources.source import Source
from .catalog import Catalog, opened_of, table_of

Form = Literal["pil", "bytes", "url"]


class Originals:
    """A catalog's images in one form. Rows that are no images come as tensors."""

    def __init__(self, catalog: Catalog, form: Form, show: Show = "item") -> None:
        one_of("images", form, (*get_args(Form), None))
        one_of("show", show, get_args(Show))
        self._catalog = catalog
        self._show = show
        self._form = form
        self._opened = opened_of(catalog)
        self._source = self._opened.source
        if self._source.vectors and form != "pil":
            raise OptionError(f"rows of {self._source.vectors} have no files: leave out images")
        if show == "scene" and not self._source.scenes:
            raise OptionError("show='scene' needs a catalog of regions, and their scenes' files")
        self._latest: dict[int, Any] = {}
        """The last call's images, so that copies of a game that come one by one share them too."""

    def read(self, items: Iterable[int]) -> dict[int, Any]:
        """Each distinct item's image. Hand out only what `own_copy` makes of them."""
        latest = self._latest
        wanted = set(items)
        found = {item: latest[item] for item in wanted if item in latest}
        missing = sorted(wanted - found.keys())
        if missing:
            found.update(zip(missing, self._read_all(missing), strict=True))
        self._latest = found
        return found

    def own_copy(self, image: Any) -> Any:
        """Users draw on pictures and shrink them in place, which must change no other record."""
        if isinstance(image, Image.Image):
            return image.copy()
        return image.clone() if self._source.vectors else image

    def _read_all(self, items: list[int]) -> Iterable[Any]:
        if self._source.vectors:
            return self._catalog.load(items=np.array(items), device="cpu").unbind()
        source = self._source
        records = table_of(self._catalog).records[items]
        scenes = records
        if source.scenes:
            scenes = source.scenes.records[records]
            if self._show == "scene":
                source = source.scenes.source
                records = scenes

        # One task for each scene, so that its regions share a decoding.
        tasks = [np.unique(records[scenes == scene]).tolist() for scene in np.unique(scenes)]
        workers = self._opened.stores.workers
        reads = [Ahead(partial(self._read, source, task), workers) for task in tasks]
        images: dict[int, Any] = {}
        for task, read in zip(tasks, reads, strict=True):
            images.update(zip(task, read.result(), strict=True))
        return [images[record] for record in records.tolist()]

    def _read(self, source: Source, records: list[int]) -> list[Any]:
        if self._form == "pil":
            return source.pictures(records)
        if self._form == "bytes":
            return [source.original(record) for record in records]
        return [source.url_of(record) or _data_url(source.original(record)) for record in records]


def _data_url(data: bytes) -> str:
    return f"data:{media_type(data)};base64,{base64.b64encode(data).decode()}"
