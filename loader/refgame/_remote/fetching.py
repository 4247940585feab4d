"""Rows that come from a service, each from the replica that holds it."""

import time
from collections import deque

import numpy as np
import torch

from .._arrays import Bytes, Ints
from .._errors import ServiceError
from .._kernels.located import RowType
from .._rows.producers.producer import Filled, Producer
from .client import Client, Refused, Unavailable
from .placement import first_choices
from .replica import Replica

# A request costs as much CPU time as moving a few megabytes. Batches ahead keep several in flight.
_MOST_BYTES_PER_REQUEST, _LEAST_BYTES_PER_REQUEST = 16 << 20, 2 << 20
_MOST_ROWS_PER_REQUEST, _LEAST_ROWS_PER_REQUEST = 1024, 64


class FetchingProducer(Producer):
    """Asks each item's own replica, so that the replicas' memory adds up.

    While that one cannot help, the next in the item's rank stands in, and is told so.
    """

    def __init__(
        self, client: Client, path: str, row_type: RowType, most_bytes: int, key: dict[str, str]
    ) -> None:
        self._client, self._path = client, path
        self.name, self.row_type, self.cache_key = key["decoder"], row_type, key
        fitting = min(_MOST_BYTES_PER_REQUEST, most_bytes // 2) // row_type.nbytes
        self.chunk_size = max(1, min(fitting, _MOST_ROWS_PER_REQUEST))
        self.groups = len(client.replicas)
        self.shares_calls = self.groups == 1  # With more, several steps share a call instead.
        self.least_chunk_size = min(
            _LEAST_BYTES_PER_REQUEST // row_type.nbytes, _LEAST_ROWS_PER_REQUEST, self.chunk_size
        )

    def grouped(self, records: Ints) -> list[Ints]:
        # The items of one that is down join their stand-ins' calls, which run side by side.
        replicas, now = self._client.replicas, time.monotonic()
        up = [one for one in replicas if not (one.is_down and one.resting_until > now)]
        return list(_shares(up or replicas, records).values())

    def fill(self, records: Ints, out: Bytes) -> Filled:
        arrived, errors, filled = [records[:0]], dict[int, str](), 0
        shares = _shares(self._client.replicas, records)
        # Some items, whom to ask for them, and who has failed them. `None` is whoever answers.
        errands = deque[tuple[Ints, Replica | None, frozenset[Replica]]](
            (items, replica if self.groups > 1 else None, frozenset())
            for replica, items in shares.items()
        )
        while errands:
            items, replica, passed = errands.popleft()
            if not len(items):
                continue
            try:
                self._fetch(items, out[filled:], replica, is_stand_in=bool(passed))
            except (Refused, Unavailable) as error:
                item = getattr(error, "item", None)
                if isinstance(item, int) and item in items:
                    errands.append((items[items != item], replica, passed))
                    if replica:  # The file may be bad on that machine alone.
                        errands.append((items[items == item], None, passed | {replica}))
                    else:
                        errors[item] = str(error)
                elif replica:
                    passed |= {replica}
                    left = [other for other in self._client.replicas if other not in passed]
                    moved = _shares(left, items).items() if left else [(None, items)]
                    errands.extend((share, other, passed) for other, share in moved)
                else:
                    raise
            else:
                arrived.append(items)
                filled += len(items)
        records = np.concatenate(arrived)
        if (np.diff(records) < 0).any():  # Tiers expect them in the order given.
            order = records.argsort()
            records, out[:filled] = records[order], out[order]
        return Filled(records, errors, {"downloaded": filled})

    def _fetch(self, items: Ints, out: Bytes, replica: Replica | None, is_stand_in: bool) -> None:
        shape, dtype = self.row_type
        rows = torch.from_numpy(out[: len(items)]).view(dtype).view(-1, *shape)
        asked = items.tolist()
        tensors, _ = self._client.fetch(
            self._path, {"items": asked}, {"images": rows}, only=replica, is_stand_in=is_stand_in
        )
        if "items" not in tensors or tensors["items"].tolist() != asked:
            raise ServiceError("the service sent other images than were asked for")


def _shares(replicas: list[Replica], items: Ints) -> dict[Replica, Ints]:
    choices = first_choices([replica.name for replica in replicas], items)
    return {replicas[choice]: items[choices == choice] for choice in np.unique(choices).tolist()}
