"""A service as the lowest tier of a store."""

import json
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

import numpy as np
import torch

from .._arrays import Ints
from .._cache.folder import CacheFolder
from .._cache.identity import Identity
from .._catalog.packing import unpack_table
from .._catalog.table import Table
from .._decode.choose import DecoderName
from .._decode.row_format import RowFormat
from .._errors import BackendError, OptionError, ServiceError
from .._options import finite, instance_of
from .._store.source import Filled, RowSource
from .._system.devices import host_twin, send_rows
from .._text import PathLike
from .client import Address, Client, Refused

# A request costs as much CPU time as moving a few megabytes. Batches ahead keep several in flight.
_BYTES_PER_REQUEST = 16 << 20
_MOST_ROWS_PER_REQUEST = 1024


@dataclass(frozen=True, eq=False)
class RemoteOrigin:
    client: Client
    records: int
    decoders: dict[str, str]
    """For each row format that is served, its decoder."""
    most_bytes: int
    cache: CacheFolder | None
    holds_vectors = False

    def __len__(self) -> int:
        return self.records

    def variant(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device
    ) -> Hashable:
        return row_format

    def require(self, decoder: DecoderName, row_format: RowFormat) -> None:
        if (used := self.decoders.get(str(row_format))) is None:
            raise OptionError(
                f"the service has no pixels {row_format}, only {' and '.join(self.decoders)}: "
                "use one of those, or add it with --pixels"
            )
        if decoder not in ("auto", used):
            raise BackendError(f"decoder={decoder!r}, but the service decodes these with {used}")

    def source(
        self, decoder: DecoderName, row_format: RowFormat, device: torch.device, threads: int
    ) -> RowSource:
        rows = _RemoteRows(self, row_format)
        if self.cache is None:
            return rows
        from .._store.cached import Cached

        data = f"service:{self.client.address.dataset}:{self.client.fingerprint}"
        about = {"data": data, "format": str(row_format), "decoder": rows.name}
        return Cached(rows, self.cache, about, self.records, lambda n: Identity.of(f"{data}\0{n}"))


class _RemoteRows(RowSource):
    def __init__(self, origin: RemoteOrigin, row_format: RowFormat) -> None:
        self.name, self.row_shape = origin.decoders[str(row_format)], row_format.shape
        fitting = min(_BYTES_PER_REQUEST, origin.most_bytes // 2) // row_format.nbytes
        self.chunk_size = max(1, min(fitting, _MOST_ROWS_PER_REQUEST))
        self._client, self._path = origin.client, f"/images?{urlencode(row_format.spelled())}"

    def fill(self, records: Ints, out: torch.Tensor) -> Filled:
        host, errors = host_twin(out), {}
        while len(records):
            try:
                into = {"images": host.numpy()[: len(records)]}
                tensors, _ = self._client.fetch(self._path, {"items": records.tolist()}, into)
            except Refused as refusal:
                if not isinstance(refusal.item, int) or refusal.item not in records:
                    raise
                errors[refusal.item], records = str(refusal), records[records != refusal.item]
                continue
            if not np.array_equal(tensors.get("items", ()), records):
                raise ServiceError("the service sent other images than were asked for")
            break
        send_rows(out, host, slice(len(records)))
        return Filled(records, errors, downloaded=len(records))


def checked_address(
    urls: str | Sequence[str],
    dataset: str,
    token: str | None,
    ca_file: PathLike | None,
    timeout: float,
    retry_for: float,
) -> Address:
    listed = tuple(urls) if isinstance(urls, list | tuple) else (urls,)
    if not listed or not all(isinstance(url, str) for url in listed):
        raise OptionError(f"urls must be a URL or a list of them; got {urls!r}")
    instance_of("dataset", dataset, str)
    token = os.environ.get("REFGAME_TOKEN", "").strip() if token is None else token
    if not isinstance(token, str) or not (token.isascii() and token.isprintable()):
        raise OptionError("token must be a text of printable ASCII characters")
    if finite("timeout", timeout) <= 0 or finite("retry_for", retry_for) < 0:
        raise OptionError(
            f"timeout must be above 0 and retry_for at least 0; got {timeout}, {retry_for}"
        )
    ca_path = None if ca_file is None else os.fspath(ca_file)
    return Address(tuple(map(str, listed)), dataset, token or None, ca_path, timeout, retry_for)


def connect(address: Address, cache: CacheFolder | None) -> tuple[RemoteOrigin, Table]:
    client = Client(address)
    arrays, metadata = client.fetch("/catalog")
    try:
        table, client.fingerprint = unpack_table(arrays), metadata["fingerprint"]
        decoders, most_bytes = dict(json.loads(metadata["formats"])), int(metadata["most_bytes"])
    except (KeyError, ValueError, TypeError) as error:
        raise ServiceError(
            f"the service's catalog is not one that refgame knows: {error!r}"
        ) from error
    client.require_agreement()
    return RemoteOrigin(client, len(table), decoders, most_bytes, cache), table
