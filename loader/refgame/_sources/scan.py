"""What a scan of files finds."""

import os
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._arrays import Ints
from .._errors import DataError, some
from .._runtime.stamps import Stamp
from .._table.build import Place, build_table
from .._table.table import Table, composed
from .account import Account
from .storage.tree import LocalTree, Tree


@dataclass
class Findings:
    """What a scan goes by, and what it collects beside the items."""

    tree: Tree = field(default_factory=LocalTree)
    """Where the files are."""
    image_column: str | None = None
    """Which column or field holds the images, if the user has said."""
    class_column: str | None = None
    """Which holds the classes. `NO_CLASS_COLUMN` stands for none."""
    began: int = field(default_factory=time.time_ns)
    watched: dict[str, Stamp] = field(default_factory=dict)
    """The scan holds for as long as these files and folders keep their stamps."""
    account: Account = field(default_factory=Account)

    def anew(self) -> "Findings":
        """For scanning some of the same files again."""
        return Findings(self.tree, self.image_column, self.class_column)

    def branch(self) -> "Findings":
        """A copy, for a scan that may come to nothing."""
        return replace(self, watched=dict(self.watched), account=deepcopy(self.account))

    def watch(self, path: str) -> None:
        """Call this before reading the path."""
        self.watched[path] = self.tree.stamp(path)


@dataclass(frozen=True)
class Scan:
    """The items of a data set, and where they are. It can be kept in the disk cache."""

    layout: str
    root: str
    table: Table
    findings: Findings
    shards: tuple[str, ...] = ()
    """The files that hold many images, from the root."""
    locations: Ints = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """For each record, its shard and two numbers that find it there."""
    metadata: tuple[str, ...] = ()
    """The files beside the images that give their columns, from the root."""
    is_unpaired: bool = False
    """Whether sketches match photos by class alone."""
    pairing_advice: str = "add the photos"
    """What to do about a sketch without its photo."""


def scan_listed(
    layout: str,
    folder: str,
    places: dict[str, Place],
    class_order: Callable[[str], Any],
    findings: Findings,
) -> Scan:
    """From files by their absolute paths. The root is the folder, or rises to hold them all."""
    impossible = [file for file in places if "\0" in file]
    if impossible:
        raise DataError(f"a file's name cannot hold a zero byte, as in {some(impossible)}")
    root = findings.tree.common_folder([folder, *places])
    start = len(os.path.join(root, ""))
    keyed = ((file[start:].replace(os.sep, "/"), place) for file, place in places.items())
    ordered = sorted(keyed, key=lambda pair: path_order(pair[0]))
    return Scan(layout, root, build_table(ordered, class_order), findings)


def path_order(key: str) -> str:
    """Sorts paths as a walk through their folders would find them."""
    return composed(key).replace("/", "\0")
