"""A service, as a catalog sees it."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlencode

import torch

from .._arrays import Bytes, Ints
from .._decode.choose import DecoderName
from .._decode.row_format import RowFormat
from .._errors import BackendError, OptionError, ServiceError
from .._options import finite, instance_of
from .._rows.packing import PackingProducer
from .._rows.producer import Filled, Producer, RowType
from .._system.stamps import Version
from .._table.columns import ColumnReaders
from .._table.packing import unpack_table
from .._text import PathLike
from .client import Address, Client, Refused
from .columns import served_columns
from .wire import TYPES

# A request costs as much CPU time as moving a few megabytes. Batches ahead keep several in flight.
_BYTES_PER_REQUEST = 16 << 20
_MOST_ROWS_PER_REQUEST = 1024


class Service:
    """A served data set. It stands in for a source, but hands out rows that are already made."""

    layout = "service"
    _has_columns = False
    vectors: RowType | None = None
    """The type of its rows, if they are no images."""

    def __init__(self, address: Address) -> None:
        self.client = Client(address)
        tensors, facts = self.client.fetch("/catalog")
        try:
            self.table = unpack_table({name: tensor.numpy() for name, tensor in tensors.items()})
            self.client.fingerprint = facts["fingerprint"]
            self._decoders: dict[str, str] = dict(json.loads(facts["formats"]))
            self.most_bytes = int(facts["most_bytes"])
            self._has_columns = "columns" in facts  # Older services lack the route.
            if "vectors" in facts:
                shape, dtype = json.loads(facts["vectors"])
                self.vectors = RowType(tuple(map(int, shape)), TYPES[dtype])
        except (KeyError, ValueError, TypeError) as error:
            raise ServiceError(
                f"the service's catalog is not one that refgame knows: {error!r}"
            ) from error
        self.client.require_agreement()
        self.location = f"service:{address.dataset}:{self.client.fingerprint}"

    def columns(self) -> ColumnReaders:
        return served_columns(self.client, len(self.table)) if self._has_columns else {}

    def describe(self, record: int) -> str:
        return self.table.keys[record]

    def version(self, record: int) -> Version:
        return Version(f"{self.location}\0{record}")

    def producer(self, row_format: RowFormat, decoder: DecoderName) -> Producer:
        if self.vectors:
            return _FetchingProducer(self, self.vectors, str(self.vectors), "array", "")
        exact = replace(row_format, packed=False)
        if str(row_format) not in self._decoders and str(exact) in self._decoders:
            # The bits are the same whoever packs them.
            return PackingProducer(self.producer(exact, decoder))
        if (used := self._decoders.get(str(row_format))) is None:
            raise OptionError(
                f"the service has no pixels {row_format}, only {' and '.join(self._decoders)}: "
                "use one of those, or add it with --pixels"
            )
        if decoder not in ("auto", used):
            raise BackendError(f"decoder={decoder!r}, but the service decodes these with {used}")
        query = f"?{urlencode(row_format.spelled())}"
        return _FetchingProducer(
            self,
            RowType((row_format.kept_bytes,) if row_format.packed else row_format.shape),
            str(row_format),
            used,
            query,
        )


class _FetchingProducer(Producer):
    def __init__(
        self, service: Service, row_type: RowType, spelled: str, decoder: str, query: str
    ) -> None:
        self.name, self.row_type = decoder, row_type
        self.cache_key = {"format": spelled, "decoder": decoder}
        fitting = min(_BYTES_PER_REQUEST, service.most_bytes // 2) // self.row_type.nbytes
        self.chunk_size = max(1, min(fitting, _MOST_ROWS_PER_REQUEST))
        self._client, self._path = service.client, f"/images{query}"

    def fill(self, records: Ints, out: Bytes) -> Filled:
        shape, dtype = self.row_type
        rows, errors = torch.from_numpy(out).view(dtype).view(-1, *shape), {}
        while len(records):
            try:
                items, into = records.tolist(), {"images": rows[: len(records)]}
                tensors, _ = self._client.fetch(self._path, {"items": items}, into)
            except Refused as refusal:
                if not isinstance(refusal.item, int) or refusal.item not in records:
                    raise
                errors[refusal.item], records = str(refusal), records[records != refusal.item]
                continue
            if "items" not in tensors or tensors["items"].tolist() != items:
                raise ServiceError("the service sent other images than were asked for")
            break
        return Filled(records, errors, {"downloaded": len(records)})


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
