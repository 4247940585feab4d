"""All the stores of one opened catalog."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from .._catalog.folder import Folder
from .._decode.choose import DecoderName, make_decoder, preferred_decoder
from .._decode.row_format import RowFormat
from .._system.limits import default_threads, free_memory, ranks_on_node
from .._system.workers import Workers
from .decoding import Decoding
from .shelf import Budget
from .store import Store

_SHARE_OF_FREE_RAM = 0.25
_SHARE_OF_FREE_GPU_MEMORY = 0.2


@dataclass(frozen=True)
class Resources:
    memory: int | None
    threads: int | None


class Stores:
    """One store for each device, decoder and row format, with one budget for each device."""

    def __init__(self, files: Folder, keys: Sequence[str], resources: Resources) -> None:
        self._files, self._keys, self._resources = files, keys, resources
        self.threads = resources.threads or default_threads()
        self.workers = Workers(self.threads, "refgame-decode")
        self._stores: dict[tuple[torch.device, str, RowFormat], Store] = {}
        self._budgets: dict[torch.device, Budget] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._files, self._keys, self._resources)

    def get(self, device: torch.device, decoder: DecoderName, row_format: RowFormat) -> Store:
        key = (device, preferred_decoder(decoder, row_format, device), row_format)
        with self._lock:
            store = self._stores.get(key)
            # "auto" may have settled for a stand-in, which a decoder asked for by name must not.
            if store is None or decoder not in ("auto", store.source.name):
                made = make_decoder(decoder, row_format, device, self.threads)
                source = Decoding(self._files, self._keys, made)
                store = Store(len(self._keys), source, device, self._budget(device), self.workers)
                self._stores[key] = store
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
