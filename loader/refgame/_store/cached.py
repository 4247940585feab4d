"""Rows that come from the disk cache where it has them, and go there once decoded."""

import os

import numpy as np
import torch

from .._arrays import Ints
from .._cache.folder import CacheFolder
from .._cache.rows import RowCache
from .._system.devices import host_twin, send_rows
from .decoding import Decoding
from .source import Filled, RowSource

_ROWS_PER_READ = 128


class Cached(RowSource):
    def __init__(self, decoding: Decoding, cache: CacheFolder) -> None:
        self.name, self.chunk_size = decoding.name, decoding.chunk_size
        self.row_shape = decoding.row_shape
        about = {
            "kind": "rows",
            "data": os.path.realpath(decoding.files.scan.root),
            "format": str(decoding.decoder.row_format),
            "decoder": decoding.decoder.version,
        }
        self._decoding = decoding
        self.disk = RowCache(cache, decoding.files, about, self.row_shape)

    def fill(self, records: Ints, out: torch.Tensor) -> Filled:
        assert self.disk is not None
        host = host_twin(out)
        found, misses = self.disk.read(records, host.numpy())
        count = int(found.sum())
        send_rows(out, host, slice(count))
        # Reading is so quick that small chunks would spend their time passing the GIL around.
        self.chunk_size = _ROWS_PER_READ if count == len(records) else self._decoding.chunk_size
        if count == len(records):
            return Filled(records, from_disk=count)

        filled = self._decoding.fill(records[~found], out[count:])
        if not self.disk.problem:
            rows = out[count : count + len(filled.records)].cpu().numpy()
            self.disk.write([misses.get(record) for record in filled.records.tolist()], rows)
        problem = {"cache": self.disk.problem} if self.disk.problem else {}
        return filled._replace(
            records=np.concatenate([records[found], filled.records]),
            from_disk=count,
            notices={**filled.notices, **problem},
        )
