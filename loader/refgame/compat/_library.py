"""The images under a `data_root`, decoded once for all calls."""

import os
import posixpath
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch

from .._assemble.choose import make_kernel
from .._assemble.kernel import Kernel
from .._cache.folder import CacheFolder
from .._catalog.build import ONLY_CLASS, Place, build_table
from .._catalog.lookup import KeyIndex
from .._catalog.scan import Findings, Folder, Scan
from .._catalog.table import PHOTO, composed
from .._catalog.walk import is_image, list_files
from .._errors import DataError
from .._pixels import Pixels, row_format
from .._store.decoding import FileOrigin
from .._store.stores import Resources, Stores
from .._text import PathLike

PHOTO_SUFFIX, SKETCH_SUFFIX = "_img.jpg", "_ske.jpg"
_PHOTOS_PER_CLASS = 10
_PIXELS = Pixels.opencv(128)


class Library:
    """Unlike a `Catalog`, it minds no stray or unpaired file until a game asks for that one."""

    def __init__(self, root: str) -> None:
        self._root = root
        findings = Findings()
        keys = list(filter(is_image, list_files(root, findings))) if os.path.isdir(root) else []
        if not keys:
            raise DataError(f"data_root must be a folder with images; got {root}")
        table = build_table((key, Place(ONLY_CLASS, None, PHOTO)) for key in keys)
        origin = FileOrigin(Folder(Scan("flat", root, table, findings), root), CacheFolder.chosen())
        self._index = KeyIndex(keys)
        self._stores = Stores(origin, len(keys), Resources())
        self._kernels: dict[tuple[torch.device, int], Kernel] = {}
        self._photos: dict[str, list[str]] = {}
        for key in sorted(keys):
            if key.endswith(PHOTO_SUFFIX):
                self._photos.setdefault(composed(posixpath.dirname(key)), []).append(key)

    def photos(self, category: str) -> list[str]:
        """The keys of the class's first photos."""
        photos = self._photos.get(category) or self._photos.get(
            composed(posixpath.normpath(category))
        )
        if not photos:
            raise DataError(f"{os.path.join(self._root, category)!r} has no *{PHOTO_SUFFIX} file")
        return photos[:_PHOTOS_PER_CLASS]

    def load(
        self, sketches: Sequence[str], photos: Sequence[Sequence[str]], device: torch.device
    ) -> list[torch.Tensor]:
        """The senders' and the candidates' images."""
        store = self._stores.get(device, "opencv", row_format(_PIXELS))
        sides = [
            np.array([self._item(name) for name in sketches]),
            np.array([[self._item(name) for name in names] for names in photos]),
        ]
        requests = [store.request(items.ravel()) for items in sides]
        return [
            store.assemble(
                items.ravel(),
                chunks,
                partial(self._kernel(device, side).assemble, shape=items.shape),
            )
            for side, (items, chunks) in enumerate(zip(sides, requests, strict=True))
        ]

    def _item(self, name: str) -> int:
        if (item := self._index.find(name.removeprefix(self._root + os.sep))) is None:
            path = os.path.join(self._root, name)
            was = (
                "was not among the images at the first call"
                if os.path.exists(path)
                else "is missing"
            )
            raise DataError(f"{path} {was}")
        return item

    def _kernel(self, device: torch.device, side: int) -> Kernel:
        # One for each side, as each keeps buffers of its own size.
        if (device, side) not in self._kernels:
            self._kernels[device, side] = make_kernel(_PIXELS, device, self._stores.threads)
        return self._kernels[device, side]


def library_at(data_root: PathLike) -> Library:
    return _open(os.path.realpath(data_root))


@lru_cache(maxsize=4)
def _open(root: str) -> Library:
    return Library(root)
