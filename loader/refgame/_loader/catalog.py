"""The handle that joins an item table to its decoded rows."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from .._arrays import Ints
from .._catalog.build import first_of_each_class, in_classes, without_photo
from .._catalog.class_list import class_names
from .._catalog.folder import Folder, scan_folder
from .._catalog.layouts import LAYOUTS
from .._catalog.table import Table, View
from .._errors import DataError, OptionError, some
from .._options import one_of, whole
from .._store.decoding import FileOrigin
from .._store.stores import Resources, Stores
from .._text import PathLike
from .arrays import array_origin, labelled_table


class Catalog:
    """A data set's items, numbered from 0. Get one from `open` or `from_arrays`.

    All loaders on a catalog share its decoded rows and its memory budget.
    """

    def __init__(self, table: Table, stores: Stores, layout: str) -> None:
        self._table, self._stores = table, stores
        self.layout = layout

    @classmethod
    def open(
        cls,
        root: PathLike,
        *,
        layout: str = "auto",
        classes: Iterable[str] | PathLike | None = None,
        per_class: int | None = None,
        memory: int | str | None = None,
        threads: int | None = None,
    ) -> Self:
        """Scans a data set once. Images are decoded later, as games need them.

        Args:
            root: The data set's folder.
            layout: `"folders"`, `"paired"` or `"sketchy"`, if detection gets it wrong.
            classes: The classes to keep: names, or a text file with one on each line.
            per_class: Keep each class's first n photos, with their sketches.
            memory: The most decoded pixels to keep in each of RAM and GPU memory, in bytes or as
                `"2GB"`. By default, a share of what is free.
            threads: For decoding and assembling. By default, this rank's share of the cores.
        """
        if not isinstance(root, str | os.PathLike) or not os.fspath(root):
            raise OptionError(f"root must be a path; got {root!r}")
        one_of("layout", layout, ("auto", *LAYOUTS))
        resources = Resources.checked(memory, threads)
        if per_class is not None:
            per_class = whole("per_class", per_class, 1)

        folder = Folder(Path(root).expanduser().absolute())
        table, layout = scan_folder(folder.root, layout)
        if classes is not None:
            table = table.select(in_classes(table, class_names(classes, table)))
        if (orphans := without_photo(table)).any():
            raise DataError(
                f"a sketch needs its photo, but {folder.root} has none for "
                f"{some(table.select(orphans).keys)}: add the photos, or remove the sketches"
            )
        if per_class is not None:
            table = table.select(first_of_each_class(table, per_class))
        return cls(table, Stores(FileOrigin(folder, table.keys), len(table), resources), layout)

    @classmethod
    def from_arrays(
        cls,
        data: Any,
        labels: Any = None,
        *,
        channels_first: bool | None = None,
        memory: int | str | None = None,
        threads: int | None = None,
    ) -> Self:
        """A catalog whose item i is `data[i]`, with the key `str(i)`. All items count as photos.

        Args:
            data: Float vectors `[N,D]`, which keep their values, or uint8 RGB or grey images. An
                array, a tensor or a memory map, which is read as needed and must not change.
            labels: A whole number or a name for each item. Without them, there is one class.
            channels_first: Whether images are `[N,C,H,W]`, where their shape leaves that open.
            memory: As for `open`.
            threads: As for `open`.
        """
        one_of("channels_first", channels_first, (None, False, True))
        origin = array_origin(data, channels_first)
        table = labelled_table(labels, len(origin.data))
        return cls(table, Stores(origin, len(table), Resources.checked(memory, threads)), "arrays")

    @property
    def keys(self) -> Sequence[str]:
        """Each item's path from the root, with `/`."""
        return self._table.keys

    @property
    def classes(self) -> list[str]:
        """The class names, in order of code point."""
        return list(self._table.classes)

    @property
    def labels(self) -> Ints:
        """Each item's class, as an index into `classes`."""
        return self._table.labels

    @property
    def instances(self) -> Ints:
        """A number for each item, which a photo shares with its sketches."""
        return self._table.instances

    def items(self, view: View) -> Ints:
        """The numbers of all `"photo"` or all `"sketch"` items."""
        one_of("view", view, ("photo", "sketch"))
        return self._table.items(view)

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return (
            f"<Catalog: {len(self._table.classes):,} classes, {len(self.items('photo')):,} photos, "
            f"{len(self.items('sketch')):,} sketches>"
        )
