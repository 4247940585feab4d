"""Whether a worker could serve a batch now."""

import asyncio
from collections.abc import Collection

from .capacity import Capacity, busy
from .dataset import Dataset

_SECONDS_FOR_FOLDERS = 2


class Readiness:
    def __init__(self, datasets: Collection[Dataset], capacity: Capacity) -> None:
        self._datasets, self._capacity = datasets, capacity
        self._look: asyncio.Task[None] | None = None

    async def require(self) -> None:
        """Raises a 503 that says what is wrong."""
        self._capacity.require_progress()
        # Probes share one look at the folders, so that a hung mount costs one thread.
        if not self._look or self._look.done():
            self._look = asyncio.create_task(asyncio.to_thread(self._require_folders))
        done, _ = await asyncio.wait([self._look], timeout=_SECONDS_FOR_FOLDERS)
        if not done:
            raise busy("a data set's folder does not answer")
        done.pop().result()

    def _require_folders(self) -> None:
        for dataset in self._datasets:
            dataset.require_folder()
