"""The interface of all that keeps rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch

from ..._arrays import Bytes, Ints
from ..._kernels.located import LocatedRows
from ..disk_cache.claims import Claims
from ..producers.producer import Filled


class Tier(ABC):
    """Keeps some of one producer's rows. Several threads may call a tier at once."""

    is_on_host = True
    is_durable = False
    """Whether its rows outlast the process. It is then offered all, and not just the surplus."""
    chunk_size = 1
    """How many records one call of `fill` should get."""
    rows_per_check = 0
    """How many records one call of `check` should get, if the tier has any use for it."""
    kept_bytes = 0
    problem: str | None = None
    """What to warn of."""

    @abstractmethod
    def locate(self, records: Ints) -> LocatedRows | None:
        """The rows that a kernel can read right now. This must be quick."""

    @abstractmethod
    def offer(self, records: Ints, rows: Bytes) -> int:
        """Keeps rows from the front while there is room, and gives their number."""

    def offer_on_device(self, records: Ints, rows: torch.Tensor) -> int:
        """As `offer`, of rows that lie on the store's accelerator. The host's tiers take none."""
        return 0

    def room(self, rows: int) -> int:
        """How many of so many rows it would keep. Only those are fetched from a device for it."""
        return 0 if self.problem else rows

    def claims(self) -> Claims:
        """For sharing dear work with other processes that fill this tier."""
        return Claims()

    def check(self, records: Ints) -> Mapping[str, int]:
        """Makes rows that it has locatable where they lie, if it can. It gives `Filled.counts`."""
        return {}

    def fill(self, records: Ints, out: Bytes) -> Filled:
        """As a producer's, for the rows that it has but cannot locate."""
        return Filled(records[:0])
