"""The batch route against an Arrow Flight stream of as many rows, each on one connection."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..peers import installed
from ..timing.measure import Figure, race_prefetchers, rate, speedup
from ..timing.servers import BATCH_BYTES, BATCH_ROWS, BatchRoute, flight_server, service
from ..timing.workload import BATCH_SIZE, MANY_ITEMS, Setting

# Flight is faster with messages that stay in the CPU's cache, though they are no whole batches.
_FEW_ROWS = 32


def run(setting: Setting) -> Iterator[Figure]:
    if not (installed("fastapi") and installed("pyarrow.flight")):
        print("  the extras `service` and `parquet` are not installed")
        return
    items = setting.scaled(MANY_ITEMS)
    with (
        service(setting.enlarged(items)) as port,
        flight_server(items) as url,
        _stream(url, BATCH_ROWS) as whole,
        _stream(url, _FEW_ROWS) as in_pieces,
    ):
        route = BatchRoute(port)
        for _ in range(items // BATCH_SIZE):  # Until all images are decoded.
            route()
        peers = {
            "Flight, a batch a message": whole,
            f"Flight, {_FEW_ROWS} rows a message": in_pieces,
        }
        times = race_prefetchers({"ours": route, **peers}, 3 * setting.rounds, calls=40)
    yield rate("the batch route", times["ours"], BATCH_BYTES / 1e9, "GB/s")
    for name in peers:
        yield speedup(f"the batch route / {name}", times["ours"], times[name])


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
