"""The interface of all sources."""

from abc import ABC, abstractmethod
from typing import Any

from .._runtime.stamps import Version
from .._table.columns import ColumnReaders
from .._table.table import Table
from .account import Account


class Source(ABC):
    """A data set where it is kept. Record i is item i of its whole `table`.

    Several threads may call a source at once.
    """

    table: Table
    layout: str
    location: str = ""
    """Names the data set in the disk cache. Without one, nothing of it is cached."""
    account: Account | None = None
    """What the source has left out or doubts."""
    reads_at_once = 1
    """Above 1 where reading is mostly waiting: how many reads are worth having under way."""

    @abstractmethod
    def read(self, record: int) -> Any:
        """The record as it is stored, such as a file's bytes. Raises `OSError`."""

    def version(self, record: int) -> Version | None:
        """Changes whenever the record may have. Without one, the record is not cached."""
        return None

    def columns(self) -> ColumnReaders:
        """For each column's name, a function that reads its values for all records.

        Each is called at most once, when a user first asks. `as_column` makes a column of a list.
        """
        return {}

    def describe(self, record: int) -> str:
        """Names the record in messages."""
        return self.table.keys[record]
