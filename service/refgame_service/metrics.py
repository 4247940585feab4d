"""Prometheus metrics, summed over all workers."""

import os

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, multiprocess

from .workers import forget_the_dead

REQUESTS = Counter("refgame_requests", "Requests answered.", ["route", "status"])
SECONDS = Histogram("refgame_request_seconds", "Time until a reply has been sent.", ["route"])
BYTES_SENT = Counter("refgame_sent_bytes", "Bytes in replies' bodies.", ["route"])
DECODED = Counter("refgame_decoded_images", "Images that no tier had.", ["dataset"])
BYTES_IN_FLIGHT = Gauge(
    "refgame_bytes_in_flight", "Bytes being built and sent.", multiprocess_mode="livesum"
)


def report() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return prometheus_client.generate_latest()
    forget_the_dead()
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return prometheus_client.generate_latest(registry)
