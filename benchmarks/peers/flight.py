"""An Arrow Flight server, whose endless streams have rows that it gathers at random.

Run it as `flight.py ITEMS ROW_BYTES PORT`. A ticket is the number of rows for each message.
"""

import sys
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import flight


class Rows(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, items: int, row_bytes: int, port: int) -> None:
        pixels = np.random.default_rng(0).integers(256, size=(items, row_bytes), dtype=np.uint8)
        rows = pa.Array.from_buffers(pa.binary(row_bytes), items, [None, pa.py_buffer(pixels)])
        self._rows = pa.record_batch({"image": rows})
        super().__init__(f"grpc://127.0.0.1:{port}")

    def do_get(self, context: object, ticket: flight.Ticket) -> flight.GeneratorStream:
        return flight.GeneratorStream(self._rows.schema, self._gather(int(ticket.ticket)))

    def _gather(self, count: int) -> Iterator[pa.RecordBatch]:
        chance = np.random.default_rng(count)
        while True:
            yield self._rows.take(chance.integers(len(self._rows), size=count))


if __name__ == "__main__":
    Rows(*map(int, sys.argv[1:])).serve()
