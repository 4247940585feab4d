"""The warning that rows do not fit, with the sizes and the remedies."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from .._images.row_format import RowFormat
from .._text import readable_size
from .disk_cache.folder import CacheFolder
from .producers.producer import Making


class Spelling(NamedTuple):
    """What the user types for each remedy. `None` is one that they have no way to choose."""

    packed: str | None = None
    memory: str | None = None
    size: str | None = None
    cache_dir: str = "REFGAME_CACHE_DIR"


LIBRARY = Spelling("Pixels(packed=True)", "the catalog's `memory`", "size", "cache_dir")
SERVER = Spelling("--pixels ...,packed=1", "--memory", "size in --pixels", "--cache-dir")


class Shortage(NamedTuple):
    items: int
    row_bytes: int
    images: RowFormat | None
    """`None` for vectors, which can be neither packed nor made smaller."""
    making: Making
    budgets: Mapping[str, int]
    cache: CacheFolder | None
    is_cacheable: bool
    spelling: Spelling

    def __str__(self) -> str:
        kind = "vectors"
        if self.images:
            kind = "packed images" if self.images.packed else "images"
        needed = readable_size(self.items * self.row_bytes)
        room = " and ".join(f"{readable_size(size)} of {at}" for at, size in self.budgets.items())
        disk = "they have no disk cache"
        if self.cache and self.is_cacheable:
            limit = readable_size(self.cache.limit)
            disk = f"the disk cache, with a limit of {limit}, takes no more"
        remedies = self._remedies()
        if len(remedies) > 1:
            remedies[-1] = f"or {remedies[-1]}"
        return (
            f"rows do not fit, so some are {self.making} again at each use: {self.items:,} {kind} "
            f"take {needed}, all of the catalog's rows share {room}, and {disk}. "
            f"To keep them, {'; '.join(remedies)}"
        )

    def _remedies(self) -> list[str]:
        images = self.images
        spelling = self.spelling
        remedies = []
        packed = replace(images, packed=True).kept_bytes if images else self.row_bytes
        # Padding to whole tiles makes the smallest images no smaller.
        if spelling.packed and packed < self.row_bytes:
            size = readable_size(self.items * packed)
            remedies.append(f"use {spelling.packed}, which takes {size} and loses a little")
        if spelling.memory:
            remedies.append(f"raise {spelling.memory}")
        if not self.is_cacheable:
            remedies.append("give the data set a `name`, which the disk cache needs")
        elif self.cache:
            remedies.append("give the disk cache more room (REFGAME_CACHE_LIMIT)")
        else:
            remedies.append(f"turn the disk cache on ({spelling.cache_dir})")
        if images and spelling.size:
            served = " that the service has" if self.making == "fetched" else ""
            remedies.append(f"choose a smaller {spelling.size}{served}")
        return remedies
