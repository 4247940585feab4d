"""The handle that joins an item table to its decoded rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Number
from types import EllipsisType
from typing import Any, Literal, Self, cast

import numpy as np
import torch

from .._arrays import Bytes, Ints
from .._errors import OptionError, some
from .._features import Features, pixels_of
from .._games.holdout import held_out_groups, held_out_instances, held_out_names
from .._games.whole_scenes import held_out_scenes, outside_scenes_of
from .._kernels.devices.choose import device_at, find_device, parse_device
from .._options import instance_of, item_numbers, one_of, whole
from .._pixels import Pixels, for_kernel
from .._rows.build import Resources
from .._rows.gatherer import Gatherer
from .._runtime.locks import cached_property
from .._sources.array_table import array_table
from .._sources.arrays import ArraySource
from .._sources.formats.dataset_parts import Choice, Wanted
from .._sources.formats.datasets import DatasetSource
from .._sources.opening import chosen_table, open_source
from .._sources.region_table import given_regions
from .._table.column_values import aligned_column
from .._table.columns import AddedColumn, Column, Columns
from .._table.groups import column_names
from .._table.narrow import known_classes
from .._table.table import Table, View
from .._text import PathLike
from .opened import Opened, one_tensor, tensors_of
from .splits import Splits

_DEFAULT_PIXELS = Pixels()


class Catalog:
    """A data set's items, numbered from 0. Get one from `open`, `connect` or a `from_` method.

    All loaders on a catalog share its decoded rows and its memory budget.

    Example:
        catalog = rg.Catalog.open("refgame-demo/data")
        train, test = catalog.split(classes=0.2)
        images = test.load(rg.Pixels(64), items=[0, 1, 2])  # [3, 3, 64, 64]
        names = [test.classes[label] for label in test.labels[:3]]
    """

    def __init__(self, table: Table, opened: Opened, added: Mapping[str, AddedColumn] = {}) -> None:
        self._table = table
        self._opened = opened
        self._added = added
        self.layout = opened.source.layout

    def __getstate__(self) -> dict[str, Any]:
        """A source's own columns are read again."""
        return {name: value for name, value in vars(self).items() if name != "columns"}

    @classmethod
    def open(
        cls,
        root: PathLike,
        *,
        layout: str = "auto",
        classes: Iterable[str] | PathLike | None = None,
        per_class: int | None = None,
        memory: int | str | None = None,
        gpu_memory: int | str | None = None,
        cache_dir: PathLike | EllipsisType | None = ...,
        threads: int | None = None,
        class_column: str | Literal[False] | None = None,
        image_column: str | None = None,
        box_format: str | Literal[False] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        storage_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """Scans a data set once. Images are decoded later, as games need them.

        Args:
            root: A folder, a CSV manifest, or one Parquet, zip or tar file, by its path or URL.
                Or COCO's annotations, or a file of arrays, such as .npz or HDF5.
            layout: The name of a layout, if detection gets it wrong.
            classes: The classes to keep: names, or a text file with one on each line.
            per_class: Keep each class's first n photos, with their sketches.
            memory: The most decoded pixels to keep in RAM, in bytes or as `"2GB"`. By default, a
                share of what is free.
            gpu_memory: The same for each GPU. By default a fifth of what is free there, or
                `memory` if that is less.
            cache_dir: Where decoded images persist, or `None` for nowhere. By default
                `$REFGAME_CACHE_DIR`, else the user's cache folder.
            threads: For decoding and assembling. By default, this rank's share of the cores.
            class_column: The column or field that holds the class, in a manifest or in shards.
                False reads no classes.
            image_column: The column, field or array that holds the images or features. In lists
                and shards, further names after commas are sketches.
            box_format: How a table writes boxes, if its names leave that open: `"xywh"`, `"xyxy"`
                or `"cxcywh"`, maybe with `",pixels"` or `",shares"`. False keeps whole images.
            on_error: `"skip"` decodes every image now, and leaves out those that fail.
            storage_options: For a URL, what fsspec needs to reach it, such as `{"anon": True}`.
        """
        one_of("on_error", on_error, ("raise", "skip"))
        resources = Resources.chosen(memory, gpu_memory, threads, cache_dir)
        source = open_source(
            root, layout, class_column, resources.cache, storage_options, image_column, box_format
        )
        table = chosen_table(source, classes, per_class, on_error, resources)
        return cls(table, Opened(source, len(table), resources))

    @classmethod
    def connect(
        cls,
        urls: str | Sequence[str],
        dataset: str,
        *,
        token: str | None = None,
        classes: Iterable[str] | PathLike | None = None,
        per_class: int | None = None,
        memory: int | str | None = None,
        gpu_memory: int | str | None = None,
        cache_dir: PathLike | EllipsisType | None = ...,
        threads: int | None = None,
        ca_file: PathLike | None = None,
        timeout: float = 30.0,
        retry_for: float = 60.0,
    ) -> Self:
        """A data set that `refgame-serve` holds. Options not listed here are as for `open`.

        Args:
            urls: The service, or several replicas of it, which then share the items out.
            dataset: The name under which it is served.
            token: The service's token. By default, `$REFGAME_TOKEN`.
            ca_file: Certificates to trust for https, in place of the system's.
            timeout: The seconds of silence after which a request counts as failed.
            retry_for: The seconds without any sound reply after which `ServiceError` is raised.
        """
        from .._remote.service import Service, checked_address

        resources = Resources.chosen(memory, gpu_memory, threads, cache_dir)
        service = Service(checked_address(urls, dataset, token, ca_file, timeout, retry_for))
        table = chosen_table(service, classes, per_class, "raise", resources)
        return cls(table, Opened(service, len(table), resources))

    @classmethod
    def from_arrays(
        cls,
        data: Any,
        labels: Any = None,
        *,
        views: Any = None,
        instances: Any = None,
        keys: Any = None,
        images: bool | None = None,
        channels_first: bool | None = None,
        memory: int | str | None = None,
        gpu_memory: int | str | None = None,
        threads: int | None = None,
    ) -> Self:
        """A catalog whose item i is `data[i]`.

        Args:
            data: RGB or grey images as uint8 or bool, or rows of any shape and number type, which
                keep their values. An array, a tensor, a memory map or an HDF5 data set, which is
                read as needed and must not change.
            labels: A whole number or a name for each item. Without them, there is one class.
            views: `"photo"` or `"sketch"`, or 0 or 1, for each item. By default, all are photos.
            instances: A number or name that the items of one thing share within their class.
            keys: A name for each item. By default, `str(i)`.
            images: False keeps the values of uint8 or bool rows that have the axes of images.
            channels_first: Whether images are `[N,C,H,W]`, where their shape leaves that open.
            memory: As for `open`.
            gpu_memory: As for `open`.
            threads: As for `open`.
        """
        one_of("images", images, (None, False, True))
        one_of("channels_first", channels_first, (None, False, True))
        source = ArraySource(data, channels_first, images)
        source.table = array_table(source.data.shape[0], labels, views, instances, keys)
        source.keys_are_positions = keys is None
        resources = Resources.chosen(memory, gpu_memory, threads, cache_dir=None)
        return cls(source.table, Opened(source, len(source.table), resources))

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        *,
        image: Choice | EllipsisType = ...,
        label: Choice | EllipsisType | None = ...,
        image_column: str | None = None,
        class_column: str | Literal[False] | None = None,
        name: str | None = None,
        classes: Iterable[str] | PathLike | None = None,
        per_class: int | None = None,
        memory: int | str | None = None,
        gpu_memory: int | str | None = None,
        cache_dir: PathLike | EllipsisType | None = ...,
        threads: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> Self:
        """A catalog whose item i is `dataset[i]`. Options not listed here are as for `open`.

        Args:
            dataset: Anything with `len` and indexing, such as torchvision's or Hugging Face's.
                A mapping from names to several, such as a `DatasetDict`, gives splits.
            image: The image's name or place in an item, or a function of the item. By default it
                is found: a PIL image, an array, a tensor, or a file's bytes or path.
            label: Likewise for the class, or `None` for one class.
            name: Names the data set in the disk cache. Hugging Face's data sets need none, nor does
                an `ImageFolder` without a transform.
        """
        one_of("on_error", on_error, ("raise", "skip"))
        instance_of("name", "" if name is None else name, str)
        resources = Resources.chosen(memory, gpu_memory, threads, cache_dir)
        wanted = Wanted.chosen(image, label, image_column, class_column)
        source = DatasetSource(dataset, wanted, name, on_error == "skip")
        table = chosen_table(source, classes, per_class, on_error, resources)
        return cls(table, Opened(source, len(table), resources))

    @property
    def keys(self) -> Sequence[str]:
        """Each item's path from the root, with `/`."""
        return self._table.keys

    @property
    def classes(self) -> list[str]:
        """The class names. `labels` and a batch's classes index this list.

        A part has its catalog's list, unless it was chosen by class. So some may have no items.
        """
        return list(self._table.classes)

    @property
    def labels(self) -> Ints:
        """Each item's class, as an index into `classes`."""
        return self._table.labels

    @property
    def instances(self) -> Ints:
        """A number for each item, which a photo shares with its sketches."""
        return self._table.instances

    @property
    def views(self) -> Bytes:
        """0 for each photo, and 1 for each sketch."""
        return self._table.views

    @cached_property
    def columns(self) -> Columns:
        """Maps a name to an array with each item's numbers, text or tuple of texts."""
        return Columns(self._table.records, self._opened.columns, self._added)

    def with_columns(self, /, **columns: Any) -> Self:
        """These items with more columns: each in this catalog's order, or a mapping from keys."""
        added = dict(self._added)
        for name, given in columns.items():
            added[name] = AddedColumn(aligned_column(name, given, self.keys), self._table.records)
        return type(self)(self._table, self._opened, added)

    def regions(self, items: Any, boxes: Any, labels: Any = None, **columns: Any) -> Self:
        """A catalog whose item i is `boxes[i]` in the image `items[i]`, with a budget of its own.

        It has its images' columns, and also `scene`, an image's key, and `box`, in shares of it.

        Args:
            items: For each box, its image's number or key.
            boxes: x, y, width and height, in pixels of the upright image.
            labels: A whole number or a name for each box. By default, its image's class.
            columns: Further values for each box, as for `with_columns`.
        """
        source = given_regions(self._opened.source, self._table, items, boxes, labels)
        inherited = {}
        for name, (values, records) in self._added.items():
            if name not in ("scene", "box"):
                rows = np.searchsorted(records, source.scenes.records)
                inherited[name] = AddedColumn(values[rows], source.table.records)
        opened = Opened(source, len(source.table), self._opened.resources)
        return type(self)(source.table, opened, inherited).with_columns(**columns)

    @property
    def splits(self) -> dict[str, Self]:
        """The parts that the data set or its service names, such as `"train"` and `"val"`.

        Games stay inside one. `splits["train+val"]` and `splits["all"]` make one of several.
        """
        return Splits(self._table, self._part)

    def split(
        self,
        *,
        classes: float | Iterable[str] | PathLike | None = None,
        instances: float | None = None,
        groups: float | None = None,
        by: str | Sequence[str] | None = None,
        seed: int = 0,
    ) -> tuple[Self, Self]:
        """The rest, and a held-out part. A photo stays with its sketches, and no scene is in both.

        Both share this catalog's decoded rows, and number their items anew. A split of classes
        divides `classes` between them, and any other leaves both that whole list.

        Args:
            classes: The classes to hold out: a share, a count, their names or a file of those.
            instances: The instances to hold out of each class: a share or a count.
            groups: The groups to hold out whole: a share or a count.
            by: The column whose equal values make a group, or a list of columns. Those groups are
                combinations, and every single value stays in the rest.
            seed: Fixes the choice, along with the classes' names, the items' keys or the groups'
                values. When others come or go, an item changes sides only if the counts force that.
        """
        table = self._table
        seed = whole("seed", seed, 0, 2**64 - 1)
        amounts = {"classes": classes, "instances": instances, "groups": groups}
        given = [
            f"split({name}={amount!r})" for name, amount in amounts.items() if amount is not None
        ]
        if len(given) != 1:
            raise OptionError("split takes either classes, instances or groups")
        columns = () if by is None else column_names("by", by)
        if bool(columns) != (groups is not None):
            raise OptionError("groups and by go together, as in split(groups=0.2, by='scene')")
        has_regions = self._opened.source.has_regions
        if groups is not None:
            is_held = held_out_groups(table, self.columns, columns, groups, seed)
            rest, held = table.select(~is_held), table.select(is_held)
        elif classes is None and has_regions:
            is_held = held_out_scenes(table, self._scenes(), cast(float, instances), seed)
            rest, held = table.select(~is_held), table.select(is_held)
        elif classes is None:
            source = self._opened.source.table
            is_held = held_out_instances(table, source, cast(float, instances), seed)
            rest, held = table.select(~is_held), table.select(is_held)
        else:
            if isinstance(classes, int | float | Number):
                names = set(held_out_names("classes", table.classes_with_items, classes, seed))
            else:
                names = known_classes(classes, table)
            rest = table.of_classes(set(table.classes) - names)
            held = table.of_classes(names)
        if not len(rest) or not len(held):
            part = "all" if len(held) else "nothing"
            raise OptionError(f"{given[0]} holds out {part} of {self!r}")
        if has_regions:
            rest = outside_scenes_of(held, rest, self._scenes(), given[0])
        return self._part(rest), self._part(held)

    def select(self, mask_or_items: Any) -> Self:
        """A part with the marked or numbered items, in this catalog's order, and its `classes`."""
        keep = np.zeros(len(self), bool)
        keep[item_numbers("mask_or_items", mask_or_items, len(self))] = True
        if not keep.any():
            raise OptionError(f"the selection holds nothing of {self!r}")
        return self._part(self._table.select(keep))

    def index_of(self, part: "Catalog") -> Ints:
        """Each of a part's items' number in this catalog, for arrays that are in its order."""
        instance_of("part", part, Catalog)
        wanted = part._table.records
        if not self._opened.has_same_data(part._opened, wanted):
            raise OptionError(f"{part!r} is from another data set than {self!r}")
        found = np.searchsorted(self._table.records, wanted)
        is_absent = self._table.records.take(found, mode="clip") != wanted
        if is_absent.any():
            raise OptionError(f"{self!r} lacks {some(part._table.select(is_absent).keys)}")
        return found

    def load(
        self,
        pixels: Pixels | Features = _DEFAULT_PIXELS,
        items: Any = None,
        *,
        device: str | torch.device = "auto",
    ) -> torch.Tensor:
        """The images or features of some items, by default all, as one tensor in their order."""
        records = self._table.records
        if items is not None:
            records = records[item_numbers("items", items, len(self))]
        if not records.size:  # The shape of features is known only from an example.
            return self.load(pixels, [0], device=device)[:0]
        return one_tensor(self._gatherer(pixels, records, device), records)

    def batches(
        self,
        batch_size: int,
        *,
        pixels: Pixels | Features = _DEFAULT_PIXELS,
        device: str | torch.device = "auto",
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Each item once, in order: their numbers, and their images or features."""
        size = whole("batch_size", batch_size, 1)
        records = self._table.records
        tensors = tensors_of(self._gatherer(pixels, records, device), records, size)
        return (
            (torch.arange(start, start + len(tensor), device=tensor.device), tensor)
            for start, tensor in zip(range(0, len(records), size), tensors, strict=True)
        )

    def items(self, view: View) -> Ints:
        """The numbers of all `"photo"` or all `"sketch"` items."""
        one_of("view", view, ("photo", "sketch"))
        return self._table.items(view)

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        return (
            f"<Catalog: {len(self._table.classes_with_items):,} classes, "
            f"{len(self.items('photo')):,} photos, {len(self.items('sketch')):,} sketches>"
        )

    def _gatherer(
        self, wanted: Pixels | Features, records: Ints, device: str | torch.device
    ) -> Gatherer:
        pixels = pixels_of("pixels", wanted)
        if for_kernel(pixels).augment:
            raise OptionError("augment draws from a game's seed, so it needs a GameLoader")
        self._opened.source.require(pixels, "auto")
        where = device_at(find_device(parse_device(device)))
        return self._opened.gatherer(wanted, records, where)

    def _scenes(self) -> Column:
        """For each record of the source, whatever column of that name a user has added."""
        return self._opened.columns.read("scene")

    def _part(self, table: Table) -> Self:
        return type(self)(table, self._opened, self._added)


# The rest of refgame gets at a catalog's insides through these two alone.


def table_of(catalog: Catalog) -> Table:
    return catalog._table


def opened_of(catalog: Catalog) -> Opened:
    return catalog._opened
