"""Fetches a service's columns, and its rows: each from the replica that holds it."""

import json
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import torch
import xxhash

from .._arrays import Bytes, Ints
from .._errors import ServiceError
from .._kernels.located import RowType
from .._rows.producers.producer import Filled, Producer
from .._table.columns import Column, ColumnReaders, text_column
from .client import Client, Refused, Unavailable
from .replica import Replica

# A request costs as much CPU time as moving a few megabytes. Batches ahead keep several in flight.
_MOST_BYTES_PER_REQUEST = 16 << 20
_LEAST_BYTES_PER_REQUEST = 2 << 20
_MOST_ROWS_PER_REQUEST = 1024
_LEAST_ROWS_PER_REQUEST = 64


class _Request(NamedTuple):
    items: Ints
    replica: Replica | None
    """None stands for whichever replica answers."""
    failed: frozenset[Replica] = frozenset()
    """The replicas that could not give these items."""


class FetchingProducer(Producer):
    """Asks each item's own replica, so that the replicas' memory adds up.

    While that one cannot help, the next in the item's rank stands in, and is told so.
    """

    def __init__(
        self, client: Client, path: str, row_type: RowType, most_bytes: int, key: dict[str, str]
    ) -> None:
        self._client = client
        self._path = path
        self.name = key["decoder"]
        self.row_type = row_type
        self.cache_key = key
        fitting = min(_MOST_BYTES_PER_REQUEST, most_bytes // 2) // row_type.nbytes
        self.chunk_size = max(1, min(fitting, _MOST_ROWS_PER_REQUEST))
        self.groups = len(client.replicas)
        self.shares_calls = self.groups == 1  # With more, several steps share a call instead.
        self.least_chunk_size = min(
            _LEAST_BYTES_PER_REQUEST // row_type.nbytes, _LEAST_ROWS_PER_REQUEST, self.chunk_size
        )

    def grouped(self, records: Ints) -> list[Ints]:
        # The items of a replica that is down join their stand-ins' calls, which run side by side.
        replicas = self._client.replicas
        now = time.monotonic()
        up = [one for one in replicas if not (one.is_down and one.resting_until > now)]
        return list(_shares(up or replicas, records).values())

    def fill(self, records: Ints, out: Bytes) -> Filled:
        arrived = [records[:0]]
        errors: dict[int, str] = {}
        filled = 0
        # A lone replica has no stand-in, so it is given all of the client's patience.
        requests = deque(
            _Request(items, replica if self.groups > 1 else None)
            for replica, items in _shares(self._client.replicas, records).items()
        )
        while requests:
            request = requests.popleft()
            if not len(request.items):
                continue
            try:
                self._fetch(request, out[filled:])
            except (Refused, Unavailable) as error:
                requests.extend(self._after_failure(request, error, errors))
            else:
                arrived.append(request.items)
                filled += len(request.items)
        records = np.concatenate(arrived)
        if (np.diff(records) < 0).any():  # Tiers expect them in the order given.
            order = records.argsort()
            records = records[order]
            out[:filled] = out[order]
        return Filled(records, errors, {"downloaded": filled})

    def _after_failure(
        self, request: _Request, error: Refused | Unavailable, errors: dict[int, str]
    ) -> list[_Request]:
        """What to ask in its place. An image that no replica can read goes into `errors`."""
        items, replica, failed = request
        bad_item = error.item if isinstance(error, Refused) else None
        if isinstance(bad_item, int) and bad_item in items:
            the_rest = _Request(items[items != bad_item], replica, failed)
            if replica is None:
                errors[bad_item] = str(error)
                return [the_rest]
            # The file may be bad on that machine alone.
            return [the_rest, _Request(items[items == bad_item], None, failed | {replica})]
        if replica is None:
            raise error
        failed |= {replica}
        others = [other for other in self._client.replicas if other not in failed]
        if not others:
            return [_Request(items, None, failed)]
        return [_Request(share, other, failed) for other, share in _shares(others, items).items()]

    def _fetch(self, request: _Request, out: Bytes) -> None:
        shape, dtype = self.row_type
        asked = request.items.tolist()
        rows = torch.from_numpy(out[: len(asked)]).view(dtype).view(-1, *shape)
        tensors, _ = self._client.fetch(
            self._path,
            {"items": asked},
            into={"images": rows},
            only=request.replica,
            is_stand_in=bool(request.failed),
        )
        if "items" not in tensors or tensors["items"].tolist() != asked:
            raise ServiceError("the service sent other images than were asked for")


def _shares(replicas: list[Replica], items: Ints) -> dict[Replica, Ints]:
    choices = first_choices([replica.name for replica in replicas], items)
    return {replicas[choice]: items[choices == choice] for choice in np.unique(choices).tolist()}


def first_choices(names: Sequence[str], items: Ints) -> Ints:
    """For each item, the place in `names` of the replica that holds it.

    Every item ranks the replicas by a hash of both (rendezvous hashing). So clients agree without
    talking to each other, and adding or losing a replica moves only that replica's share. Clients
    of different releases share replicas, so this must never change.
    """
    seeds = np.array([xxhash.xxh3_64_intdigest(name.encode()) for name in names], np.uint64)
    # SplitMix64's number at the item's place in each replica's sequence.
    scores = items.astype(np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15) + seeds
    scores = (scores ^ (scores >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    scores = (scores ^ (scores >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    scores ^= scores >> np.uint64(31)
    choices: Ints = scores.argmax(axis=1)
    return choices


def served_columns(client: Client, items: int) -> ColumnReaders:
    names = _fetch_values(client, "/columns", "names")
    return {name: partial(_read_column, client, name, items) for name in names}


def _read_column(client: Client, name: str, items: int) -> Column:
    """The service sends as many items at a time as suit its limit on replies."""
    pieces: list[Column] = []
    start = 0
    while start < items:
        query = urlencode({"column": name, "start": start}, errors="replace")
        piece = _fetch_values(client, f"/columns?{query}", "values")
        pieces.append(piece)
        is_alike = (piece.dtype, piece.shape[1:]) == (pieces[0].dtype, pieces[0].shape[1:])
        if not (is_alike and 0 < len(piece) <= items - start):
            raise ServiceError(f"the service's column {name!r} does not fit its catalog")
        start += len(piece)
    return np.concatenate(pieces)


def _fetch_values(client: Client, path: str, name: str) -> Column:
    tensors, metadata = client.fetch(path)
    try:
        array = np.atleast_1d(tensors[name].numpy())
        if name not in json.loads(metadata.get("texts", "[]")):
            return array
        texts: list[Any] = json.loads(array.tobytes())
        return text_column([one if isinstance(one, str) else tuple(one) for one in texts])
    except (KeyError, ValueError, TypeError, RecursionError) as error:
        raise ServiceError(f"the service's columns are malformed: {error!r}") from error
