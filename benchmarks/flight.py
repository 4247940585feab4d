"""The batch route against an Arrow Flight stream of as many rows, each on one connection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .measure import Figure, race_prefetchers, rate, speedup
from .peers import installed
from .servers import BATCH_BYTES, BATCH_ROWS, BatchRoute, flight_server, service
from .workload import BATCH_SIZE, Setting

_ITEMS = 20_000
# Flight is faster with messages that stay in the CPU's cache, though they are no whole batches.
_FEW_ROWS = 32


def run(setting: Setting) -> Iterator[Figure]:
    if not (installed("fastapi") and installed("pyarrow.flight")):
        print("  the extras `service` and `parquet` are not installed")
        return
    with (
        service(setting.enlarged(_ITEMS)) as (port, _),
        flight_server(_ITEMS) as url,
        _stream(url, BATCH_ROWS) as whole,
        _stream(url, _FEW_ROWS) as in_pieces,
    ):
        route = BatchRoute(port)

        def fetch() -> None:
            assert route() == 200

        for _ in range(_ITEMS // BATCH_SIZE):  # Until all images are decoded.
            fetch()
        peers = {
            "Flight, a batch a message": whole,
            f"Flight, {_FEW_ROWS} rows a message": in_pieces,
        }
        times = race_prefetchers({"the batch route": fetch, **peers}, setting.rounds, calls=40)
    for name, seconds in times.items():
        yield rate(name, seconds, BATCH_BYTES / 1e9, "GB/s")
    for name in peers:
        yield speedup(f"the batch route / {name}", times["the batch route"], times[name])


@contextmanager
def _stream(url: str, rows_per_message: int) -> Iterator[Callable[[], None]]:
    """A function that reads one batch's rows."""
    from pyarrow import flight

    def read_batch() -> None:
        messages = BATCH_ROWS // rows_per_message
        assert sum(reader.read_chunk().data.nbytes for _ in range(messages)) == BATCH_BYTES

    with flight.connect(url) as client:
        reader = client.do_get(flight.Ticket(str(rows_per_message)))
        try:
            yield read_batch
        finally:
            reader.cancel()
