"""What a scan of files finds."""

import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from .._arrays import Ints
from .._images.boxes import Boxes
from .._runtime.stamps import Stamp
from .._table.table import Table, composed
from .account import Account
from .roles import Options
from .storage.tree import LocalTree, Tree


@dataclass
class Findings:
    """What a scan goes by, and what it collects beside the items."""

    tree: Tree = field(default_factory=LocalTree)
    """Where the files are."""
    image_column: str | None = None
    """Which column or field holds the images, if the user has said."""
    class_column: str | Literal[False] | None = None
    box_format: str | Literal[False] | None = None
    began: int = field(default_factory=time.time_ns)
    watched: dict[str, Stamp] = field(default_factory=dict)
    """The scan holds for as long as these files and folders keep their stamps."""
    account: Account = field(default_factory=Account)

    @property
    def options(self) -> Options:
        return Options(self.image_column, self.class_column)

    def anew(self) -> "Findings":
        """For scanning some of the same files again."""
        return Findings(self.tree, self.image_column, self.class_column, self.box_format)

    def branch(self) -> "Findings":
        """A copy, for a scan that may come to nothing."""
        return replace(self, watched=dict(self.watched), account=deepcopy(self.account))

    def watch(self, path: str) -> None:
        """Call this before reading the path."""
        self.watched[path] = self.tree.stamp(path)


class Regions(NamedTuple):
    """The boxes in a scan's images."""

    table: Table
    scenes: Ints
    """For each region, its image's record."""
    boxes: Boxes
    links: Ints
    """Pairs of a region and a row of the sheets that describes it."""


@dataclass(frozen=True)
class Scan:
    """The items of a data set, and where they are. It can be kept in the disk cache."""

    layout: str
    root: str
    table: Table
    findings: Findings
    shards: Sequence[str] = ()
    """The files that hold many images, from the root."""
    locations: Ints = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """For each record, its shard and two numbers that find it there."""
    sheets: Sequence[str] = ()
    """The paths of the files whose rows give the columns."""
    columns: Sequence[str] = ()
    links: Ints = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Pairs of a record and a row of the sheets that describes it."""
    regions: Regions | None = None
    """If there are any, they are the items, and `table` has their scenes."""
    missing: Sequence[int] = ()
    """The records whose files are listed, but are not there."""
    is_unpaired: bool = False
    """Whether sketches match photos by class alone."""
    pairing_advice: str = "add the photos"
    """What to do about a sketch without its photo."""


def path_order(key: str) -> str:
    """Sorts paths as a walk through their folders would find them."""
    return composed(key).replace("/", "\0")
