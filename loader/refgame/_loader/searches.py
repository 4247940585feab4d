"""Lets each loader keep its own searches for neighbours, though loaders may share a sampler.

The loader is found through the context, so a sampler may lie inside any number of others.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from .._arrays import Ints
from .catalog import Catalog


class Search(Protocol):
    rules: str
    """All that decides a sampler's games, except for the embeddings."""

    def vectors_of(self, items: Ints) -> NDArray[np.float32]:
        """The embeddings of items that can be candidates, up to their lengths."""


Found = TypeVar("Found", bound=Search)


class _WhileAlive(WeakKeyDictionary[Any, Any]):
    """Unlike its base, it can be pickled."""

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (dict(self),)


class Searches:
    """One loader's search for each sampler and catalog. The loader's pickle holds them too."""

    def __init__(self) -> None:
        self._by_sampler = _WhileAlive()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def get(self, sampler: object, catalog: Catalog, start: Callable[[], Found]) -> Found:
        by_catalog = self._by_sampler.setdefault(sampler, _WhileAlive())
        if catalog not in by_catalog:
            by_catalog[catalog] = start()
        return cast(Found, by_catalog[catalog])

    def of_catalog(self, catalog: Catalog) -> Search | None:
        """The first search of this catalog that any sampler has started."""
        return next((own[catalog] for own in self._by_sampler.values() if catalog in own), None)

    def rules(self) -> list[str]:
        return [search.rules for own in self._by_sampler.values() for search in own.values()]


_current = ContextVar[Searches | None]("refgame_searches", default=None)


def search_of(sampler: object, catalog: Catalog, start: Callable[[], Found]) -> Found:
    """What `start` gave when the loader that is dealing first asked. Outside a loader it is new."""
    searches = _current.get()
    if searches is None:
        return start()
    return searches.get(sampler, catalog, start)
