"""A service, as a catalog sees it."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlencode

from .._errors import BackendError, OptionError, ServiceError
from .._images.choose import DecoderName
from .._images.row_format import RowFormat
from .._kernels.located import RowType
from .._options import finite, instance_of
from .._rows.producers.packing import PackingProducer
from .._rows.producers.producer import Producer
from .._runtime.stamps import Version
from .._table.columns import ColumnReaders
from .._table.serialize import table_from_arrays
from .._text import PathLike
from .client import Address, Client
from .fetching import FetchingProducer
from .served_columns import served_columns
from .wire import TYPES

_REQUESTS_PER_REPLICA, _MOST_REQUESTS = 2, 64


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
            self.table = table_from_arrays(
                {name: tensor.numpy() for name, tensor in tensors.items()}
            )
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

    @property
    def requests_at_once(self) -> int:
        """Enough to keep every replica at work. With one, the trainer's cores set the number."""
        replicas = len(self.client.replicas)
        return min(_REQUESTS_PER_REPLICA * replicas, _MOST_REQUESTS) if replicas > 1 else 1

    def columns(self) -> ColumnReaders:
        return served_columns(self.client, len(self.table)) if self._has_columns else {}

    def describe(self, record: int) -> str:
        return self.table.keys[record]

    def version(self, record: int) -> Version:
        return Version(f"{self.location}\0{record}")

    def producer(self, row_format: RowFormat, decoder: DecoderName) -> Producer:
        if self.vectors:
            return self._fetching(self.vectors, str(self.vectors), "array", "")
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
        shape = (row_format.kept_bytes,) if row_format.packed else row_format.shape
        return self._fetching(RowType(shape), str(row_format), used, query)

    def _fetching(self, row_type: RowType, spelled: str, decoder: str, query: str) -> Producer:
        key = {"format": spelled, "decoder": decoder}
        return FetchingProducer(self.client, f"/images{query}", row_type, self.most_bytes, key)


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
