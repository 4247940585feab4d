"""Reads the images of records, as they are."""

import base64
from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image

from .._errors import OptionError
from .._images.failures import Unreadable
from .._images.whole import media_type, whole_picture
from .._options import one_of
from .._runtime.faults import passing_faults
from .._runtime.forks import LIBRARIES
from .._runtime.threads import Ahead
from .catalog import Catalog, opened_of, table_of

Form = Literal["pil", "bytes", "url"]


class Originals:
    """A catalog's images in one form. Rows that are no images come as tensors."""

    def __init__(self, catalog: Catalog, form: Form) -> None:
        one_of("images", form, (*get_args(Form), None))
        self._catalog = catalog
        self._form = form
        self._opened = opened_of(catalog)
        self._source = self._opened.source
        if self._source.vectors and form != "pil":
            raise OptionError(f"rows of {self._source.vectors} have no files: leave out images")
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
        records = table_of(self._catalog).records[items].tolist()
        workers = self._opened.stores.workers
        reads = [Ahead(partial(self._read, record), workers) for record in records]
        return [read.result() for read in reads]

    def _read(self, record: int) -> Any:
        source = self._source
        url = source.url_of(record) if self._form == "url" else None
        if url:
            return url
        data = source.original(record)
        if self._form == "bytes":
            return data
        if self._form == "url":
            return f"data:{media_type(data)};base64,{base64.b64encode(data).decode()}"
        try:
            with passing_faults(f"decode {source.describe(record)}"), LIBRARIES.entry():
                return whole_picture(data)
        except Unreadable as reason:
            raise source.unreadable(record, reason) from None
