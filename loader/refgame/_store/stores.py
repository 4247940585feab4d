"""All the stores of one opened catalog."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import torch

from .._decode.choose import DecoderName
from .._decode.row_format import RowFormat
from .._options import byte_count, whole
from .._system.devices import CPU
from .._system.limits import default_threads, free_memory, ranks_on_node
from .._system.workers import Workers
from .shelf import Budget, Shelf
from .source import Origin
from .store import Store

_SHARE_OF_FREE_RAM = 0.25
_SHARE_OF_FREE_GPU_MEMORY = 0.2


@dataclass(frozen=True)
class Resources:
    memory: int | None = None
    threads: int | None = None

    @classmethod
    def checked(cls, memory: int | str | None, threads: int | None) -> Self:
        return cls(
            None if memory is None else byte_count("memory", memory),
            None if threads is None else whole("threads", threads, 1),
        )


class Stores:
    """One store for each device, decoder and row format, with one budget for each device."""

    def __init__(self, origin: Origin, items: int, resources: Resources) -> None:
        self.origin, self._items, self._resources = origin, items, resources
        self.threads = resources.threads or default_threads()
        self.workers = Workers(self.threads, "refgame-decode")
        self._stores: dict[Hashable, Store] = {}
        self._budgets: dict[torch.device, Budget] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.origin, self._items, self._resources)

    def get(
        self,
        device: torch.device,
        decoder: DecoderName,
        row_format: RowFormat,
        needed: int | None = None,
    ) -> Store:
        """If the store is new, it takes GPU memory for at most `needed` rows."""
        key = (device, self.origin.variant(decoder, row_format, device))
        with self._lock:
            store = self._stores.get(key)
            # "auto" may have settled for OpenCV, which will not do if DALI is asked for by name.
            if store is None or (decoder, store.source.name) == ("dali", "opencv"):
                source = self.origin.source(decoder, row_format, device, self.threads)
                # On the CPU this is one shelf. Under a GPU's, it takes what does not fit there.
                sizes = {device: needed or self._items} | {CPU: self._items}
                shelves = [
                    Shelf(source, len(self.origin), most, where, self._budget(where))
                    for where, most in sizes.items()
                ]
                store = self._stores[key] = Store(source, shelves, self.workers)
            return store

    def _budget(self, device: torch.device) -> Budget:
        if device not in self._budgets:
            size = self._resources.memory
            if size is None and device.type == "cuda":
                size = int(torch.cuda.mem_get_info(device)[0] * _SHARE_OF_FREE_GPU_MEMORY)
            elif size is None:
                size = int(free_memory() * _SHARE_OF_FREE_RAM) // ranks_on_node()
            self._budgets[device] = Budget(size)
        return self._budgets[device]
