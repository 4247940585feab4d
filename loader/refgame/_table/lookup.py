"""Finds items by the names that people write for them."""

import posixpath
from collections.abc import Sequence

from .._runtime.locks import cached_property
from .table import composed


class KeyIndex:
    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys
        self._exact = {key: item for item, key in enumerate(keys)}

    def find(self, name: str) -> int | None:
        """Forgives padding, backslashes, a leading `./` or `/`, and either form of accents."""
        if (item := self._exact.get(name)) is not None:
            return item
        path = posixpath.normpath(name.strip().replace("\\", "/")).lstrip("/")
        return self._exact.get(path, self._by_composed_key.get(composed(path)))

    @cached_property
    def _by_composed_key(self) -> dict[str, int | None]:
        """Two files that differ only in the form of an accent must be named exactly."""
        items: dict[str, int | None] = {}
        for item, key in enumerate(map(composed, self._keys)):
            items[key] = None if key in items else item
        return items
