"""The warning that rows do not fit, with the sizes and the remedies."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from .._images.row_format import RowFormat
from .._text import readable_size
from .disk_cache.folder import CacheFolder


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
    is_fetched: bool
    budgets: Mapping[str, int]
    cache: CacheFolder | None
    is_cacheable: bool
    spelling: Spelling

    def __str__(self) -> str:
        *others, last = self._remedies()
        room = [f"{readable_size(size)} of {where}" for where, size in self.budgets.items()]
        if self.cache and self.is_cacheable:
            disk = (
                f"the disk cache, with a limit of {readable_size(self.cache.limit)}, takes no more"
            )
        else:
            disk = "they have no disk cache"
        kind = "vectors" if not self.images else "packed images" if self.images.packed else "images"
        return (
            f"rows do not fit, so some are {'fetched' if self.is_fetched else 'decoded'} again at "
            f"each use: {self.items:,} {kind} take {readable_size(self.items * self.row_bytes)}, "
            f"all of the catalog's rows share {' and '.join(room)}, and {disk}. "
            f"To keep them, {''.join(f'{other}; ' for other in others)}{'or ' * bool(others)}{last}"
        )

    def _remedies(self) -> list[str]:
        remedies, images, spelling = list[str](), self.images, self.spelling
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
            served = " that the service has" * self.is_fetched
            remedies.append(f"choose a smaller {spelling.size}{served}")
        return remedies
