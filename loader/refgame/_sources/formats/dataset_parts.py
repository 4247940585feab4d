"""Reads one data set object: anything with `len` and indexing.

Labels come from a column or a list such as `targets` where there is one, so that no image is
loaded. That list is first compared with some items, and with one of each class. If it disagrees,
every item is read.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ..._arrays import Ints
from ..._errors import DataError, ImageError, OptionError, some, warn
from ..._runtime.faults import passing_faults
from ..._runtime.locks import Lock
from ..._runtime.progress import progress_bar
from ..._runtime.stamps import Version, file_version
from ..roles import Field, Options, Roles, find_roles, named, with_class
from .pictures import ImageFile, as_file, close_when_dropped, image_fields, is_undecoded

INDEXING = Lock()
"""One lock for all data sets, as several may share a file or a connection."""
_SAMPLES = 16
_MOST_CLASSES_CHECKED = 64

Choice = str | int | Callable[[Any], Any]
"""A field's name or place, or a function of the item."""


class Wanted(NamedTuple):
    """What the user passed. None asks to find it, and a label of False asks for no classes."""

    image: Choice | None
    label: Choice | None

    @classmethod
    def chosen(cls, image: Any, label: Any, image_column: Any, class_column: Any) -> "Wanted":
        """`image` and `label` are `...` if left out, and the others None."""
        if image is not ... and image_column is not None:
            raise OptionError("pass either image or image_column")
        if label is not ... and class_column is not None:
            raise OptionError("pass either label or class_column")
        if label is None:
            return cls.chosen(image, ..., image_column, False)
        return cls(image_column if image is ... else image, class_column if label is ... else label)


class Part:
    """Some items of one data set object. Its item `at` is `dataset[indices[at]]`.

    Labels come from a list that the data set keeps, if that agrees with some real items. Each
    item that is read later is checked against its label too.
    """

    identity = ""
    """Names the data set in the disk cache, if it can name itself."""
    hides_a_transform = False
    """Whether an item's image may change while its version does not."""

    def __init__(self, dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> None:
        self.dataset = dataset
        self.indices = indices
        self.title = type(dataset).__name__
        self.labels: list[Any] = [None] * len(indices)
        self.class_names: Mapping[int, str] = {}
        self._skips_bad = skips_bad
        self._hashes = np.zeros(len(indices), np.uint64)
        """Of each image as it was last given, or 0. They spare indexing the data set again."""
        example = _fields_of(self._example())
        self._choices: dict[str, Choice] = {str(key): key for key in example}
        self.roles = self._find_roles({str(key): one for key, one in example.items()}, wanted)
        self.image = self._choices[next(iter(self.roles.images))]
        labels = self.roles.fields.get("class")
        self.label = self._choices[labels.name] if labels else None

    def __len__(self) -> int:
        return len(self.indices)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle may outlive the run, and with it what is known of the images."""
        return vars(self) | {"_hashes": np.zeros_like(self._hashes)}

    def item(self, at: int) -> Any:
        item = self.dataset[self.indices.item(at)]
        for value in _fields_of(item).values():
            close_when_dropped(value)
        return item

    def samples(self) -> list[int]:
        """A few items, evenly apart."""
        return [int(at) for at in np.unique(np.linspace(0, len(self) - 1, _SAMPLES, dtype=int))]

    def draw(self, at: int) -> tuple[ImageFile, Any]:
        """The image and the label that the data set gives now."""
        # The lock is held until the image is copied, as the data set may reuse its buffer.
        with INDEXING:
            item = self.item(at)
            try:
                return as_file(_pick(item, self.image)), self._label_of(item)
            except DataError as error:
                raise DataError(f"{self.describe(at)}: {error}") from None

    def require_contrast(self) -> None:
        brightest = 0
        for at in self.samples():
            with suppress(OSError), passing_faults(f"read {self.describe(at)}"), INDEXING:
                image = _pick(self.item(at), self.image)
                if "int" not in str(getattr(image, "dtype", "")) or image.max() > 1:
                    return
                brightest = max(brightest, int(image.max()))
        if brightest:
            raise DataError(
                f"the images of {self.title} seem to hold only 0 and 1, which is all but black out "
                "of 255. If 1 is white, let the data set or image= give `image > 0`"
            )

    def read(self, at: int) -> ImageFile:
        file, label = self.draw(at)
        if label != self.labels[at]:
            raise DataError(
                f"{self.describe(at)} has the label {label!r}, but the catalog has "
                f"{self.labels[at]!r}. If the data set's list of labels is out of date, pass "
                "label= with a function of the item, which reads each item's own"
            )
        if self._hashes[at]:  # If the image has changed since, so has its version.
            self._remember(at, file)
        return file

    def version(self, at: int, place: int) -> Version | None:
        """That of its file, or else a hash. `place` tells the item from others in the catalog."""
        if not self._hashes[at]:
            file, _ = self.draw(at)
            if isinstance(file, Path):
                return file_version(file)
            self._remember(at, file)
        return Version(f"image {self._hashes[at]}")

    def _remember(self, at: int, file: ImageFile) -> None:
        self._hashes[at] = 0 if isinstance(file, Path) else xxhash.xxh3_64_intdigest(file)

    def keys(self) -> list[str] | None:
        return None

    def describe(self, at: int) -> str:
        return f"{self.title}[{self.indices[at]}]"

    def field(self, name: str) -> Field:
        take = partial(_copy_of, self._choices[name])
        return Field(name, partial(self._of_each_item, take), is_costly=True)

    def find_labels(self) -> None:
        if self.label is None:
            return
        # A data set's own lists say nothing of a third field, or of a user's function.
        is_usual = self.label == 1 or isinstance(self.label, str)
        transform = getattr(self.dataset, "target_transform", None)
        refuted = []
        for name, listed in self.label_lists() if is_usual else ():
            with suppress(Exception):  # The transform may expect something else than the list.
                after = {one: as_label(transform(one) if transform else one) for one in set(listed)}
                self.labels = [after[label] for label in listed]
            if self._labels_agree():
                self.class_names = self.own_class_names() if self.labels == listed else {}
                return
            refuted.append(name)
        self.labels = self._of_each_item(self._label_of, self._label_of(self._example()))
        if refuted:
            warn(
                f"{self.title}.{refuted[0]} disagrees with the items, so each item's own label "
                "was read, and classes go by those values"
            )
        elif is_usual and not transform:
            self.class_names = self.own_class_names()

    def label_lists(self) -> Iterator[tuple[str, list[Any]]]:
        """Each attribute that may list the labels, with its values for this part's items."""
        names = [name for name in dir(self.dataset) if not named("class names", [name])]
        lists = [name for name in names if named("class", [name.lstrip("_")])]
        for name in ("samples", "_samples", *lists):
            with suppress(AttributeError, TypeError, LookupError):
                values = getattr(self.dataset, name)
                values = values.tolist() if hasattr(values, "tolist") else values
                if len(values) == len(self.dataset) and not isinstance(values, str):
                    own = [values[index] for index in self.indices.tolist()]
                    if name in lists:
                        yield name, list(map(as_label, own))
                    elif isinstance(own[0], tuple | list):
                        yield name, [as_label(sample[1]) for sample in own]

    def own_class_names(self) -> Mapping[int, str]:
        numbers = getattr(self.dataset, "class_to_idx", None) or {}
        names = list(numbers)
        for attribute in named("class names", dir(self.dataset)):
            listed = getattr(self.dataset, attribute)
            if isinstance(listed, list | tuple | np.ndarray):
                # ImageNet has several names for each class.
                names = [one[0] if isinstance(one, tuple) else one for one in listed]
                break
        # Names that were replaced, or that repeat, can only go by their places.
        if len(set(map(str, names)) & set(map(str, numbers))) < len(names):
            return dict(enumerate(map(str, names)))
        number_of = {str(name): int(number) for name, number in numbers.items()}
        merged: dict[int, list[str]] = {}
        for name in map(str, names):
            merged.setdefault(number_of[name], []).append(name)
        return {number: "+".join(own) for number, own in merged.items()}

    def _find_roles(self, example: dict[str, Any], wanted: Wanted) -> Roles:
        images = image_fields(example)
        image = self._name_of("image", wanted.image, example)
        if image is None and "0" in images:
            image = "0"
        if image is None and not images:
            kinds = [f"{name}: {type(value).__name__}" for name, value in example.items()]
            raise OptionError(
                f"the items of {self.title} hold no image ({some(kinds, 20)}): pass image= with a "
                "field or a function of the item. Catalog.from_arrays takes feature vectors"
            )
        label = self._name_of("label", wanted.label, example)
        fields = [self.field(name)._replace(holds_images=name in images) for name in self._choices]
        roles = find_roles(fields, Options(image, label), self.title)
        unused = [*list(roles.images)[1:], *roles.unused_images]
        if unused and wanted.image is None:
            warn(f"left out, as an item has one image, which image= chooses: {some(unused)}")
        places = [name for name in roles.columns if name.isdecimal()]
        if label is None and "class" not in roles.fields and places:
            if places[0] != "0" and isinstance(as_label(example[places[0]]), int | str | None):
                return with_class(roles, roles.columns[places[0]])
            warn(
                f"{self.title} gets one class, as no single label follows the image in its items: "
                "pass label= with a field or a function of the item, or label=None"
            )
        return roles

    def _name_of(self, option: str, choice: Choice | None, example: dict[str, Any]) -> Any:
        """The option as `Options` takes it. A user's function becomes a field of its own."""
        if callable(choice):
            self._choices[f"{option}()"] = choice
            return f"{option}()"
        if isinstance(choice, int) and choice < 0:
            choice += len(example)
        return choice if choice is None or choice is False else str(choice)

    def _labels_agree(self) -> bool:
        one_of_each = list({label: at for at, label in enumerate(self.labels)}.values())
        for at in {*self.samples(), *one_of_each[:_MOST_CLASSES_CHECKED]}:
            with suppress(OSError), passing_faults(f"read {self.describe(at)}"):
                if self.draw(at)[1] != self.labels[at]:
                    return False
        return True

    def _label_of(self, item: Any) -> Any:
        return None if self.label is None else as_label(_pick(item, self.label))

    def _of_each_item(self, take: Callable[[Any], Any], stand_in: Any = None) -> list[Any]:
        values: list[Any] = [None] * len(self)
        progress = progress_bar(f"reading {self.title}", len(self))
        for at in range(len(self)):
            try:
                with passing_faults(f"read {self.describe(at)}"), INDEXING:
                    values[at] = take(self.item(at))
            except OSError as error:
                if not self._skips_bad:
                    raise ImageError(
                        f"cannot read {self.describe(at)}: {error}. on_error='skip' leaves it out"
                    ) from error
                # It is about to be left out, and a gap would look like a missing label.
                values[at] = stand_in
            progress.advance(1)
        return values

    def _example(self) -> Any:
        for at in self.samples():
            try:
                with passing_faults(f"read {self.describe(at)}"), INDEXING:
                    return self.item(at)
            except OSError as error:
                reason = error
        raise ImageError(f"cannot read the items of {self.title}: {reason}") from reason


def as_label(value: Any) -> Any:
    """A plain value that equals itself when it is read again, as arrays and NaN do not."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return as_label(value[0]) if len(value) == 1 else tuple(map(as_label, value))
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Real) and value % 1 == 0:
        return int(value // 1)  # type: ignore[call-overload]
    return None if value != value else value


def _fields_of(item: Any) -> Mapping[Any, Any]:
    """A tuple's fields go by their places, and a bare image is a tuple of one."""
    if isinstance(item, Mapping) and not is_undecoded(item):
        return item
    return dict(enumerate(item if isinstance(item, tuple | list) else [item]))


def _pick(item: Any, choice: Choice) -> Any:
    return choice(item) if callable(choice) else _fields_of(item)[choice]


def _copy_of(choice: Choice, item: Any) -> Any:
    return deepcopy(_pick(item, choice))
