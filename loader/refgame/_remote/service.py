"""A service, as a catalog sees it."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlencode

import numpy as np
from numpy.typing import NDArray

from .._arrays import Ints
from .._errors import BackendError, ImageError, OptionError, ServiceError
from .._images.choose import DecoderName
from .._images.row_format import RowFormat
from .._kernels.located import RowType
from .._options import finite, instance_of
from .._pixels import Pixels, crops_originals, row_format
from .._rows.producers.decoding import Decoding
from .._rows.producers.producer import Producer
from .._runtime.stamps import Version
from .._sources.source import Source
from .._table.columns import ColumnReaders
from .._table.serialize import table_from_arrays
from .._text import PathLike
from .client import Address, Client, Refused
from .fetching import FetchingProducer, first_choices, served_columns
from .wire import TYPES, file_path

_REQUESTS_PER_REPLICA = 2
_MOST_REQUESTS = 64
_DIGESTS_AT_ONCE = 512


class Service(Source):
    """A served data set, whose rows come ready made."""

    layout = "service"
    making = "fetched"

    def __init__(self, address: Address) -> None:
        self.client = Client(address)
        self._digests: dict[int, NDArray[np.uint64]] = {}
        tensors, facts = self.client.fetch("/catalog")
        try:
            arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
            self.table = table_from_arrays(arrays)
            self.client.fingerprint = facts["fingerprint"]
            self._decoders: dict[str, str] = dict(json.loads(facts["formats"]))
            """The name of the decoder of each row format that is served."""
            self._most_bytes = int(facts["most_bytes"])
            self.keys_are_positions = "keys_are_positions" in facts
            self.has_regions = "regions" in facts
            if "vectors" in facts:
                shape, dtype = json.loads(facts["vectors"])
                self.vectors = RowType(tuple(map(int, shape)), TYPES[dtype])
            # Other columns or splits leave the rows as they are, so the disk cache keeps them.
            # A service of refgame 0.2 has just the one fingerprint.
            rows_fingerprint = facts.get("rows_fingerprint", facts["fingerprint"])
        except (KeyError, ValueError, TypeError) as error:
            raise ServiceError(
                f"the service's catalog is not one that refgame knows: {error!r}"
            ) from error
        self.client.require_agreement()
        self.location = f"service:{address.dataset}:{rows_fingerprint}"

    def producer(self, wanted: RowFormat, decoding: Decoding) -> Producer:
        if self.vectors:
            return self._fetching(self.vectors, str(self.vectors), "array", "")
        decoder = self._decoder_of(wanted, decoding.decoder)
        shape = (wanted.kept_bytes,) if wanted.packed else wanted.shape
        query = f"?{urlencode(wanted.spelled())}"
        return self._fetching(RowType(shape), str(wanted), decoder, query)

    def original(self, record: int) -> bytes:
        try:
            return self.client.fetch_file(self._file_path(record), self._most_bytes)
        except Refused as error:
            if error.item is None:
                raise
            raise ImageError(str(error), record) from None

    def url_of(self, record: int) -> str:
        replicas = self.client.replicas
        choice = first_choices([replica.name for replica in replicas], np.array([record]))
        return self.client.url_of(self._file_path(record), replicas[choice.item()])

    def _file_path(self, record: int) -> str:
        page, place = divmod(record, _DIGESTS_AT_ONCE)
        if page not in self._digests:
            records = self.table.records[page * _DIGESTS_AT_ONCE :][:_DIGESTS_AT_ONCE]
            self._digests[page] = np.array(self.digests_of(records), np.uint64)
        return file_path(record, self._digests[page].item(place))

    def version(self, record: int) -> Version:
        return Version(f"{self.location}\0{record}")

    def digests_of(self, records: Ints) -> list[int]:
        tensors, _ = self.client.fetch("/digests", {"items": records.tolist()})
        digests: list[int] = tensors["digests"].numpy().view(np.uint64).tolist()
        return digests

    def columns(self) -> ColumnReaders:
        return served_columns(self.client, len(self.table))

    def require(self, pixels: Pixels, decoder: DecoderName) -> None:
        super().require(pixels, decoder)
        if crops_originals(pixels):
            raise OptionError(
                "stored_size='original' needs the images' files, and a service sends only "
                "resized rows: open the data set itself, or give stored_size a served size"
            )
        if not self.vectors:
            self._decoder_of(row_format(pixels), decoder)

    def has_packed(self, wanted: RowFormat) -> bool:
        return str(wanted) in self._decoders

    def filling_threads(self, cores: int) -> int:
        """Enough to keep every replica at work. With one, the trainer's cores set the number."""
        replicas = len(self.client.replicas)
        if replicas == 1:
            return cores
        return max(cores, min(_REQUESTS_PER_REPLICA * replicas, _MOST_REQUESTS))

    def _decoder_of(self, wanted: RowFormat, asked: DecoderName) -> str:
        # Exact rows will do for packed ones, as the bits are the same whoever packs them.
        exact = replace(wanted, packed=False)
        used = self._decoders.get(str(wanted)) or self._decoders.get(str(exact))
        if used is None:
            raise OptionError(
                f"the service has no pixels {wanted}, only {' and '.join(self._decoders)}: "
                "use one of those, or add it with --pixels"
            )
        if asked not in ("auto", used):
            raise BackendError(f"decoder={asked!r}, but the service decodes these with {used}")
        return used

    def _fetching(self, row_type: RowType, spelled: str, decoder: str, query: str) -> Producer:
        key = {"format": spelled, "decoder": decoder}
        return FetchingProducer(self.client, f"/images{query}", row_type, self._most_bytes, key)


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
