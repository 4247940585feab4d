"""Two trainers, a cache builder and two replicas for five minutes, under seeded mishaps."""

from collections.abc import Iterator

from ..measure import Figure
from ..peers import installed
from ..workload import Setting
from .supervisor import Soak

_SECONDS = 300


def run(setting: Setting) -> Iterator[Figure]:
    if not installed("fastapi"):
        print("  the extra `service` is not installed")
        return
    yield from Soak(setting.scratch / "soak").run(_SECONDS)
