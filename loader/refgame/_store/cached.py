"""Rows that come from the disk cache where it has them, and go there otherwise."""

from collections.abc import Callable

import numpy as np
import torch

from .._arrays import Ints
from .._cache.folder import CacheFolder
from .._cache.identity import Identity
from .._cache.rows import RowCache
from .._system.devices import host_twin, send_rows
from .source import Filled, RowSource

_ROWS_PER_READ = 128


class Cached(RowSource):
    def __init__(
        self,
        source: RowSource,
        cache: CacheFolder,
        about: dict[str, str],
        records: int,
        identify: Callable[[int], Identity | None],
    ) -> None:
        self.name, self.chunk_size, self.row_shape = (
            source.name,
            source.chunk_size,
            source.row_shape,
        )
        self._source = source
        self.disk = RowCache(cache, {"kind": "rows", **about}, self.row_shape, records, identify)

    def fill(self, records: Ints, out: torch.Tensor) -> Filled:
        assert self.disk is not None
        host = host_twin(out)
        found, misses = self.disk.read(records, host.numpy())
        count = int(found.sum())
        send_rows(out, host, slice(count))
        # Reading is so quick that small chunks would spend their time passing the GIL around.
        self.chunk_size = _ROWS_PER_READ if count == len(records) else self._source.chunk_size
        if count == len(records):
            return Filled(records, from_disk=count)

        filled = self._source.fill(records[~found], out[count:])
        if not self.disk.problem:
            rows = out[count : count + len(filled.records)].cpu().numpy()
            self.disk.write([misses.get(record) for record in filled.records.tolist()], rows)
        problem = {"cache": self.disk.problem} if self.disk.problem else {}
        return filled._replace(
            records=np.concatenate([records[found], filled.records]),
            from_disk=count,
            notices={**filled.notices, **problem},
        )
