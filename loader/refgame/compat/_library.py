"""The images under a `data_root`, decoded once for all calls."""

import os
import posixpath
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from .._errors import DataError
from .._kernels.devices.choose import device_at
from .._pixels import Pixels
from .._rows.build import Resources, Stores
from .._rows.disk_cache.folder import CacheFolder
from .._rows.gatherer import Gatherer
from .._rows.shortage import Spelling
from .._sources.files import ImageFiles
from .._sources.scan import Findings, Scan
from .._sources.storage.walk import is_image, list_files
from .._table.build import ONLY_CLASS, Place, build_table
from .._table.table import PHOTO, KeyIndex, composed
from .._text import PathLike

PHOTO_SUFFIX = "_img.jpg"
SKETCH_SUFFIX = "_ske.jpg"
PHOTOS_PER_CLASS = 10
_PIXELS = Pixels.opencv(128)


def sketch_of(photo: str) -> str:
    return photo.removesuffix(PHOTO_SUFFIX) + SKETCH_SUFFIX


class Library:
    """Unlike a `Catalog`, it minds no stray or unpaired file until a game asks for that one."""

    def __init__(self, root: str) -> None:
        self._root = root
        findings = Findings()
        keys = list(filter(is_image, list_files(root, findings))) if os.path.isdir(root) else []
        if not keys:
            raise DataError(f"data_root must be a folder with images; got {root}")
        table = build_table((key, Place(ONLY_CLASS, None, PHOTO)) for key in keys)
        source = ImageFiles(Scan("flat", root, table, findings), root)
        self._index = KeyIndex(keys)
        resources = Resources(cache=CacheFolder.chosen(), spelling=Spelling())
        self._stores = Stores(source, len(keys), resources)
        # One for each player, as each keeps buffers of its own size.
        self._gatherers: dict[torch.device, list[Gatherer]] = {}
        self._photos: dict[str, list[str]] = {}
        for key in sorted(keys):
            if key.endswith(PHOTO_SUFFIX):
                self._photos.setdefault(composed(posixpath.dirname(key)), []).append(key)

    def photos(self, category: str) -> list[str]:
        """The keys of the class's first photos."""
        photos = self._photos.get(composed(posixpath.normpath(category)) if category else "")
        if not photos:
            raise DataError(f"{os.path.join(self._root, category)!r} has no *{PHOTO_SUFFIX} file")
        return photos[:PHOTOS_PER_CLASS]

    def load(
        self, sketches: Sequence[str], photos: Sequence[Sequence[str]], device: torch.device
    ) -> list[torch.Tensor]:
        """The senders' and the candidates' images."""
        if device not in self._gatherers:
            self._gatherers[device] = [
                self._stores.gatherer(_PIXELS, device_at(device), "opencv") for _ in range(2)
            ]
        sides = [
            np.array([self._item(name) for name in sketches]),
            np.array([[self._item(name) for name in names] for names in photos]),
        ]
        pending = list(map(Gatherer.submit, self._gatherers[device], sides))
        return [tensor.result() for tensor in pending]

    def _item(self, name: str) -> int:
        item = self._index.find(name.removeprefix(self._root + os.sep))
        if item is not None:
            return item
        path = os.path.join(self._root, name)
        if os.path.exists(path):
            raise DataError(f"{path} was not among the images at the first call")
        raise DataError(f"{path} is missing")


def library_at(data_root: PathLike) -> Library:
    return _open(os.path.realpath(data_root))


@lru_cache(maxsize=4)
def _open(root: str) -> Library:
    return Library(root)
