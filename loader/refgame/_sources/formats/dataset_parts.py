"""Reads one data set object: any with `len` and indexing, torchvision's or Hugging Face's.

Neither library is imported.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple, cast

import numpy as np
import xxhash

from ..._arrays import Ints
from ..._errors import DataError, ImageError, OptionError, some, warn
from ..._runtime.faults import passing_faults
from ..._runtime.locks import Lock
from ..._runtime.progress import progress_bar
from ..._runtime.stamps import Version, file_version
from .pictures import ImageFile, as_file, close_when_dropped, is_picture, looks_like_an_image

Field = str | int
Choice = Field | Callable[[Any], Any]
"""A field's name or place, or a function of the item."""
Label = int | str | None

_USUAL_IMAGES = ("image", "img", "photo")
_USUAL_LABELS = ("label", "class", "category", "labels", "target", "cls", "y")
_LIKE_A_LABEL = re.compile("class|label|category", re.IGNORECASE)
_INDEXING = Lock()
"""One lock for all data sets, as several may share a file or a connection."""
_SAMPLES = 16
_MOST_CLASSES_CHECKED = 64
_ROWS_AT_ONCE = 1024
# Where torchvision's data sets, and those modelled on them, keep their labels and class names.
_LABEL_LISTS = ("samples", "_samples", "targets", "labels", "_labels", "y")
_NAME_LISTS = ("classes", "categories")


class Wanted(NamedTuple):
    """What the user passed. `...` asks to find it."""

    image: Choice | EllipsisType
    label: Choice | EllipsisType | None


def spread(count: int) -> list[int]:
    """A few of `count` places, evenly apart."""
    return [int(at) for at in np.unique(np.linspace(0, count - 1, _SAMPLES).astype(np.int64))]


class Part:
    """Some items of one data set object. Its item `at` is `dataset[indices[at]]`.

    Labels come from a list that the data set keeps, if that agrees with some real items. Each
    item that is read later is checked against its label too.

    An item's version is that of its files. Where nothing says which those are, it is a hash of
    the image that the data set gives.
    """

    identity = ""
    """Names the data set in the disk cache, if it can name itself."""
    hides_a_transform = False
    """Whether an item's image may change while its version does not."""

    def __init__(self, dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> None:
        self.dataset = dataset
        self.indices = indices
        self._skips_bad = skips_bad
        self._hashes = np.zeros(len(indices), np.uint64)
        """Of each image as it was last given, or 0. They spare indexing the data set again."""
        self.title = type(dataset).__name__
        fields = self._example()
        self.image = _image_field(fields, wanted.image)
        self.label = _label_field(fields, wanted.label, self._named_fields())
        self.labels: list[Label] = []
        self.class_names: Sequence[str] = ()
        others = [name for name in fields if name not in (self.image, self.label)]
        pictures = [name for name in others if is_picture(fields[name])]
        self._others = [name for name in others if name not in pictures]
        self.unused_images = pictures if wanted.image is ... else []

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

    def draw(self, at: int) -> tuple[ImageFile, Label]:
        """What the data set gives now."""
        # The lock is held until the image is copied, as the data set may reuse its buffer.
        with _INDEXING:
            item = self.item(at)
            try:
                return as_file(_pick(item, self.image)), self._label_of(item)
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
        if self._hashes[at]:  # If the image has changed since, so has its version.
            self._remember(at, file)
        return file

    def version(self, at: int, place: int) -> Version | None:
        """`place` tells the item from all others in the catalog."""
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

    def columns(self) -> Mapping[str, Callable[[], list[Any]]]:
        return {str(name): partial(self._column, name) for name in self._others}

    def find_labels(self) -> None:
        if self.label is None:
            self.labels = [None] * len(self)
            return
        refuted = []
        for name, listed in self._label_lists():
            labels = self._transformed(listed)
            if labels and self._agrees(labels):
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

    def _has_usual_label(self) -> bool:
        """A data set's own lists say nothing of a third field, or of a user's function."""
        return self.label == 1 or isinstance(self.label, str)

    def _label_lists(self) -> Iterator[tuple[str, list[Label]]]:
        """Each attribute that may list the labels, with its values for this part's items."""
        if not self._has_usual_label():
            return
        for name in _LABEL_LISTS:
            with suppress(AttributeError, TypeError, LookupError):
                values = getattr(self.dataset, name)
                values = values.tolist() if hasattr(values, "tolist") else values
                if len(values) == len(self.dataset):
                    own = [values[index] for index in self.indices.tolist()]
                    if "samples" not in name:
                        yield name, list(map(_as_label, own))
                    elif isinstance(own[0], tuple | list):
                        yield name, [_as_label(sample[1]) for sample in own]

    def _transformed(self, listed: list[Label]) -> list[Label] | None:
        transform = getattr(self.dataset, "target_transform", None)
        if not transform:
            return listed
        with suppress(Exception):  # It may expect something else than the list holds.
            after = {label: _as_label(transform(label)) for label in set(listed)}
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
        if not self._has_usual_label():
            return ()
        for name in _NAME_LISTS:
            names = getattr(self.dataset, name, None)
            if isinstance(names, list | tuple | np.ndarray):
                # ImageNet has several names for each class.
                return [str(one[0] if isinstance(one, tuple) else one) for one in names]
        return ()

    def _named_fields(self) -> list[str]:
        return []

    def _label_of(self, item: Any) -> Label:
        value = None if self.label is None else _pick(item, self.label)
        try:
            return _as_label(value)
        except TypeError as error:
            raise OptionError(f"{error}. Pass label= with a function of the item") from None

    def _column(self, name: Field) -> list[Any]:
        return list(self._each(lambda item: deepcopy(_fields_of(item)[name])))

    def _each(self, take: Callable[[Any], Any]) -> Iterator[Any]:
        """Gives `None` for an item that cannot be read, if such are to be left out."""
        progress = progress_bar(f"reading {self.title}", len(self))
        for at in range(len(self)):
            try:
                with passing_faults(f"read {self.describe(at)}"), _INDEXING:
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
                with passing_faults(f"read {self.describe(at)}"), _INDEXING:
                    return _fields_of(self.item(at))
            except OSError as error:
                reason = error
        raise ImageError(f"cannot read the items of {self.title}: {reason}") from reason


class TransformedFolderPart(Part):
    """An `ImageFolder` whose images go through a transform, or through a user's function."""

    hides_a_transform = True

    def version(self, at: int, place: int) -> Version | None:
        return _made_from([self.dataset.samples[self.indices.item(at)][0]], place)


class FolderPart(Part):
    """An `ImageFolder` that changes no pixel. Its files are decoded as any others are."""

    def __init__(self, dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> None:
        self._folder = os.getcwd()
        super().__init__(dataset, indices, wanted, skips_bad)
        self.identity = os.path.realpath(dataset.root)

    def item(self, at: int) -> tuple[Path, Any]:
        label = self.dataset.samples[self.indices.item(at)][1]
        transform = self.dataset.target_transform
        return self.path(at), transform(label) if transform else label

    def path(self, at: int) -> Path:
        return Path(self._folder, self.dataset.samples[self.indices.item(at)][0])

    def version(self, at: int, place: int) -> Version | None:
        return file_version(self.path(at))

    def keys(self) -> list[str]:
        root = os.path.join(self.dataset.root, "")
        paths = (os.fspath(self.dataset.samples[index][0]) for index in self.indices.tolist())
        return [path.removeprefix(root).replace(os.sep, "/") for path in paths]

    def describe(self, at: int) -> str:
        return str(self.path(at))


class HuggingFacePart(Part):
    """Reads columns apart from each other, and images as they are stored."""

    hides_a_transform = True

    def __init__(self, dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> None:
        self._stored = dataset.with_format(None)
        self._features = dataset.features
        self._is_transformed = dataset.format["type"] == "custom"
        self._images = {
            name: feature
            for name, feature in self._features.items()
            if type(feature).__name__ == "Image"
        }
        self._cells = dataset.with_format("arrow")
        self._decoded = None
        if not (self._is_transformed or any(map(callable, wanted))):
            self._decoded = dataset = self._stored
            for name, feature in self._images.items():
                # With a mode such as "L", its own decoding changes the pixels.
                if feature.mode in (None, "RGB"):
                    dataset = dataset.cast_column(name, replace(feature, decode=False))
        super().__init__(dataset, indices, wanted, skips_bad)
        self.identity = f"Hugging Face {dataset._fingerprint}"
        if self._decoded is not None:
            self.dataset = dataset.select_columns(list({self.image, self.label} - {None}))

    def read(self, at: int) -> ImageFile:
        file = super().read(at)
        if isinstance(file, Path) and ":/" in str(file) and self._decoded is not None:
            # Only the library can follow its URLs, such as those into an archive.
            with _INDEXING:
                return as_file(self._decoded[self.indices.item(at)][self.image])
        return file

    def version(self, at: int, place: int) -> Version | None:
        """The data set's fingerprint covers what its table holds, but no file that it names."""
        files = self._files(at)
        if files is None or any("://" in file for file in files):
            return super().version(at, place)
        image = self._images.get(self.image)
        is_unchanged = self._decoded is not None and (not image or image.mode in (None, "RGB"))
        if files and is_unchanged:
            return file_version(Path(files[0]))
        return _made_from(files, place)

    def _files(self, at: int) -> list[str] | None:
        """Those that the image is made from, or `None` if the table does not tell."""
        with _INDEXING:
            row = self._cells[self.indices.item(at)]
        if self._decoded is not None:
            cells = row[self.image].to_pylist()
        else:
            (fields,) = row.to_pylist()
            cells = [fields.pop(name) for name in self._images]
            # The user's code may open a file that another field names, in any folder.
            if not cells or any(map(_names_an_image, fields.values())):
                return None
        paths = (_path_in(cell) for cell in cells)
        return [path for path in paths if path]

    def columns(self) -> Mapping[str, Callable[[], list[Any]]]:
        if self._is_transformed:
            return super().columns()
        return {name: partial(self._values, name) for name in self._others}

    def _values(self, name: str) -> list[Any]:
        with _INDEXING:
            batches = self._stored.select_columns([name]).iter(_ROWS_AT_ONCE)
            values = [value for batch in batches for value in batch[name]]
        return [values[index] for index in self.indices.tolist()]

    def _label_lists(self) -> Iterator[tuple[str, list[Label]]]:
        if isinstance(self.label, str) and self.label in self._features:
            with suppress(TypeError):
                yield self.label, list(map(_as_label, self._values(self.label)))

    def _class_names(self) -> Sequence[str]:
        return getattr(self._features.get(self.label), "names", ())

    def _named_fields(self) -> list[str]:
        return [name for name, feature in self._features.items() if hasattr(feature, "names")]


def part_for(dataset: Any, wanted: Wanted) -> type[Part]:
    def indexes_like(module: str, name: str) -> bool:
        """A subclass with indexing of its own may give anything."""
        kind = getattr(sys.modules.get(module), name, None)
        return bool(kind and type(dataset).__getitem__ is kind.__getitem__)

    if indexes_like("datasets", "Dataset"):
        return HuggingFacePart
    if not indexes_like("torchvision.datasets", "DatasetFolder"):
        return Part
    if not _is_torchvisions(dataset.loader, "default_loader", "pil_loader"):
        return Part  # Another loader may read any file.
    needs_real_items = any(map(callable, wanted))
    if needs_real_items or _changes_pixels(dataset.transform):
        return TransformedFolderPart
    return FolderPart


def _is_torchvisions(thing: Any, *names: str) -> bool:
    named = thing if hasattr(thing, "__name__") else type(thing)
    return str(named.__module__).startswith("torchvision.") and named.__name__ in names


def _changes_pixels(transform: Any) -> bool:
    if _is_torchvisions(transform, "Compose"):
        return any(map(_changes_pixels, transform.transforms))
    is_conversion = _is_torchvisions(transform, "ToTensor", "PILToTensor", "ToImage")
    return transform is not None and not is_conversion


def _made_from(files: Sequence[str], place: int) -> Version | None:
    """Has the item's place too, as two items may make different images of one file."""
    texts = [str(place)]
    for file in files:
        version = file_version(file)
        if version is None:
            return None
        texts.append(version.text)
    return Version("\0".join(texts))


def _path_in(cell: Any) -> str | None:
    """The file that an image cell of Hugging Face's stands for, unless it holds the image."""
    if isinstance(cell, dict) and not cell["bytes"]:
        cell = cell["path"]
    return cell if isinstance(cell, str) else None


def _names_an_image(cell: Any) -> bool:
    if isinstance(cell, dict):
        cell = list(cell.values())
    if isinstance(cell, list):
        return any(map(_names_an_image, cell))
    return isinstance(cell, str) and looks_like_an_image(cell)


def _fields_of(item: Any) -> Mapping[Any, Any]:
    """A tuple's fields go by their places, and a bare image is a tuple of one."""
    if isinstance(item, Mapping) and not looks_like_an_image(item):
        return item
    return dict(enumerate(item if isinstance(item, tuple | list) else [item]))


def _pick(item: Any, choice: Choice) -> Any:
    return choice(item) if callable(choice) else _fields_of(item)[choice]


def _as_label(value: Any) -> Label:
    """Raises `TypeError` for what names no single class."""
    if hasattr(value, "reshape") and value.reshape(-1).shape == (1,):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Real) and value % 1 == 0:
        return int(value // 1)  # type: ignore[call-overload, no-any-return]
    if value is None or isinstance(value, str):
        return value
    raise TypeError(f"a label must be one whole number or name; got {value!r:.60}")


def _image_field(fields: Mapping[Any, Any], wanted: Choice | EllipsisType) -> Choice:
    if wanted is not ...:
        return _checked("image", wanted, fields)
    found = [name for name, value in fields.items() if looks_like_an_image(value)]
    # Bytes and paths may also be a label or a name.
    found = [name for name in found if not isinstance(fields[name], str | bytes)] or found
    usual = [name for name in found if name == 0 or str(name).lower() in _USUAL_IMAGES]
    choices: list[Field] = usual or found
    if len(choices) == 1:
        return choices[0]
    kinds = ", ".join(f"{name!r}: {type(value).__name__}" for name, value in fields.items())
    raise OptionError(
        f"the data set's items hold {'several images' if found else 'no image'} ({kinds}): pass "
        "image= with a field or a function of the item. Catalog.from_arrays takes feature vectors"
    )


def _label_field(
    fields: Mapping[Any, Any], wanted: Choice | EllipsisType | None, named: list[str]
) -> Choice | None:
    """`named` are the fields for whose values the data set has class names."""
    if wanted is not ...:
        return None if wanted is None else _checked("label", wanted, fields)
    others = [name for name, value in fields.items() if not is_picture(value)]
    usual = [name for word in _USUAL_LABELS for name in others if str(name).lower() == word]
    with_names = [name for name in others if name in named]
    alike = [name for name in others if _LIKE_A_LABEL.search(str(name))]
    later_places = [name for name in others if isinstance(name, int) and name]
    choices: list[Any] = usual[:1] or with_names or alike or later_places[:1]
    if len(choices) > 1:
        raise OptionError(f"choose among {some(list(map(str, choices)))} with label=")
    if choices:
        with suppress(TypeError):
            _as_label(fields[choices[0]])
            return cast(Field, choices[0])
    unused = [name for name in choices or others if not looks_like_an_image(fields[name])]
    if unused:
        warn(
            f"the data set gets one class, as no label was found in its fields {some(unused)}: "
            "pass label= with a field or a function of the item, or label=None"
        )
    return None


def _checked(option: str, choice: Choice, fields: Mapping[Any, Any]) -> Choice:
    if isinstance(choice, int) and choice < 0:
        choice += len(fields)
    if not callable(choice) and not (isinstance(choice, str | int) and choice in fields):
        raise OptionError(
            f"{option} must be a function of the item, or one of its fields {some(fields, 20)}; "
            f"got {choice!r:.60}"
        )
    return choice
