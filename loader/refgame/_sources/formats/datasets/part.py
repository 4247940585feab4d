"""Reads anything with `len` and indexing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...._arrays import Ints
from ...._errors import DataError, ImageError, OptionError, warn
from ...._runtime.faults import passing_faults
from ...._runtime.locks import Lock
from ...._runtime.progress import progress_bar
from .fields import Field, Label, Wanted, as_label, fields_of, image_field, label_field, pick
from .pictures import ImageFile, as_file, close_when_dropped, is_picture

INDEXING = Lock()
"""One for all data sets, as several may share a file or a connection."""
SAMPLES = 16
_MOST_CLASSES_CHECKED = 64
# Where torchvision's data sets, and those modelled on them, keep their labels and class names.
_LABEL_LISTS = ("samples", "_samples", "targets", "labels", "_labels", "y")
_NAME_LISTS = ("classes", "categories")


def spread(count: int) -> list[int]:
    return [int(at) for at in np.unique(np.linspace(0, count - 1, SAMPLES).astype(np.int64))]


class Part:
    """Some items of one data set object. Its item `at` is `dataset[indices[at]]`.

    Labels come from a list that the data set keeps, if that agrees with some real items. Each
    item that is read later is checked against its label too.
    """

    identity = ""
    """Names the data set in the disk cache, if it can name itself."""

    def __init__(self, dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> None:
        self.dataset, self.indices, self._skips_bad = dataset, indices, skips_bad
        self.title = type(dataset).__name__
        fields = self._example()
        self.image = image_field(fields, wanted.image)
        self.label = label_field(fields, wanted.label, self._named_fields())
        self.labels: list[Label] = []
        self.class_names: Sequence[str] = ()
        others = [name for name in fields if name not in (self.image, self.label)]
        pictures = [name for name in others if is_picture(fields[name])]
        self._others = [name for name in others if name not in pictures]
        self.unused_images = pictures if wanted.image is ... else []

    def __len__(self) -> int:
        return len(self.indices)

    def item(self, at: int) -> Any:
        item = self.dataset[self.indices.item(at)]
        for value in fields_of(item).values():
            close_when_dropped(value)
        return item

    def draw(self, at: int) -> tuple[ImageFile, Label]:
        """What the data set gives now."""
        # Until it is copied, as the data set may use its buffer again.
        with INDEXING:
            item = self.item(at)
            try:
                return as_file(pick(item, self.image)), self._label_of(item)
            except DataError as error:
                raise DataError(f"{self.describe(at)}: {error}") from None

    def read(self, at: int) -> ImageFile:
        file, label = self.draw(at)
        if label != self.labels[at]:
            raise DataError(
                f"{self.describe(at)} has the label {label!r}, but the catalog has "
                f"{self.labels[at]!r}. If the data set's list of labels is out of date, pass "
                "label= with a function of the item, which reads each item's own"
            )
        return file

    def path(self, at: int) -> Path | None:
        """The file that the item comes from, where that is known."""
        return None

    def keys(self) -> list[str] | None:
        return None

    def describe(self, at: int) -> str:
        return f"{self.title}[{self.indices[at]}]"

    def columns(self) -> Mapping[str, Callable[[], list[Any]]]:
        return {str(name): partial(self._column, name) for name in self._others}

    def find_labels(self) -> None:
        if self.label is None:
            self.labels = [None] * len(self)
            return
        refuted = []
        for name, listed in () if callable(self.label) else self._label_lists():
            if (labels := self._transformed(listed)) and self._agrees(labels):
                self.labels = labels
                self.class_names = self._class_names() if labels == listed else ()
                return
            refuted.append(name)
        self.labels = list(self._each(self._label_of))
        if refuted:
            warn(
                f"{self.title}.{refuted[0]} disagrees with the items, so each item's own label "
                "was read, and classes go by those values"
            )
        elif not callable(self.label) and not getattr(self.dataset, "target_transform", None):
            self.class_names = self._class_names()

    def _label_lists(self) -> Iterator[tuple[str, list[Label]]]:
        # These lists say nothing of a third field, which may agree with them on most items.
        for name in _LABEL_LISTS if self.label == 1 or isinstance(self.label, str) else ():
            with suppress(AttributeError, TypeError, LookupError):
                values = getattr(self.dataset, name)
                values = values.tolist() if hasattr(values, "tolist") else values
                if len(values) == len(self.dataset):
                    own = [values[index] for index in self.indices.tolist()]
                    if "samples" not in name:
                        yield name, list(map(as_label, own))
                    elif isinstance(own[0], tuple | list):
                        yield name, [as_label(sample[1]) for sample in own]

    def _transformed(self, listed: list[Label]) -> list[Label] | None:
        if not (transform := getattr(self.dataset, "target_transform", None)):
            return listed
        with suppress(Exception):  # It may expect something else than the list holds.
            after = {label: as_label(transform(label)) for label in set(listed)}
            return [after[label] for label in listed]
        return None

    def _agrees(self, labels: list[Label]) -> bool:
        one_of_each = list({label: at for at, label in enumerate(labels)}.values())
        for at in {*spread(len(self)), *one_of_each[:_MOST_CLASSES_CHECKED]}:
            with suppress(OSError), passing_faults(f"read {self.describe(at)}"):
                if self.draw(at)[1] != labels[at]:
                    return False
        return True

    def _class_names(self) -> Sequence[str]:
        for name in _NAME_LISTS if self.label == 1 or isinstance(self.label, str) else ():
            if isinstance(names := getattr(self.dataset, name, None), list | tuple | np.ndarray):
                # ImageNet has several names for each class.
                return [str(one[0] if isinstance(one, tuple) else one) for one in names]
        return ()

    def _named_fields(self) -> list[str]:
        return []

    def _label_of(self, item: Any) -> Label:
        value = None if self.label is None else pick(item, self.label)
        try:
            return as_label(value)
        except TypeError as error:
            raise OptionError(f"{error}. Pass label= with a function of the item") from None

    def _column(self, name: Field) -> list[Any]:
        return list(self._each(lambda item: deepcopy(fields_of(item)[name])))

    def _each(self, take: Callable[[Any], Any]) -> Iterator[Any]:
        """Gives `None` for an item that cannot be read, if such are to be left out."""
        progress = progress_bar(f"reading {self.title}", len(self))
        for at in range(len(self)):
            try:
                with passing_faults(f"read {self.describe(at)}"), INDEXING:
                    value = take(self.item(at))
            except OSError as error:
                if not self._skips_bad:
                    raise ImageError(
                        f"cannot read {self.describe(at)}: {error}. on_error='skip' leaves it out"
                    ) from error
                value = None
            yield value
            progress.advance(1)

    def _example(self) -> Mapping[Any, Any]:
        for at in spread(len(self)):
            try:
                with passing_faults(f"read {self.describe(at)}"), INDEXING:
                    return fields_of(self.item(at))
            except OSError as error:
                reason = error
        raise ImageError(f"cannot read the items of {self.title}: {reason}") from reason
