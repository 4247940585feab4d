"""What torchvision's and Hugging Face's data sets tell beyond their items. Neither is imported."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._arrays import Ints
from ..._errors import DataError
from ..._runtime.stamps import Version, file_version
from ..roles import Field
from ..storage.walk import is_image
from .dataset_parts import INDEXING, Part, Wanted, as_label
from .pictures import ImageFile, as_file, load_upright_on_white

_ROWS_AT_ONCE = 1024


def part_of(dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> Part:
    kind = Part
    if _indexes_like(dataset, "datasets", "Dataset"):
        kind = HuggingFacePart
    elif _is_torchvisions(
        getattr(dataset, "__dict__", {}).get("loader"), "default_loader", "pil_loader"
    ):
        # That loader would show what lies under transparent pixels, and leave photos sideways.
        dataset = copy(dataset)
        dataset.loader = load_upright_on_white
        if _indexes_like(dataset, "torchvision.datasets", "DatasetFolder"):
            is_plain = not any(map(callable, wanted)) and not _changes_pixels(dataset.transform)
            kind = FolderPart if is_plain else TransformedFolderPart
    return kind(dataset, indices, wanted, skips_bad)


class TransformedFolderPart(Part):
    """An `ImageFolder` whose images go through a transform, or through a user's function."""

    hides_a_transform = True

    def version(self, at: int, place: int) -> Version | None:
        return _made_from([self.dataset.samples[self.indices.item(at)][0]], f"{place} on white")

    def own_class_names(self) -> Mapping[int, str]:
        """A few labels may differ from their folders, as with added noise, but no whole class."""
        names = super().own_class_names()
        folders: dict[Any, set[str]] = {}
        for path, label in self.dataset.samples:
            folders.setdefault(as_label(label), set()).add(self._key(path).partition("/")[0])
        all_names = set(names.values())
        for label, own in folders.items():
            if label in names and names[label] not in own and own <= all_names:
                raise DataError(
                    f"{self.title} calls the label {label} {names[label]!r}, but its images lie in "
                    f"{min(own)!r}. Mend its classes and class_to_idx, or keep the numbers with "
                    "label=lambda item: item[1]"
                )
        return names

    def _key(self, path: Any) -> str:
        root = os.path.join(self.dataset.root, "")
        return str(path).removeprefix(root).replace(os.sep, "/")


class FolderPart(TransformedFolderPart):
    """An `ImageFolder` that changes no pixel. Its files are decoded as any others are."""

    hides_a_transform = False

    def __init__(self, dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> None:
        self._folder = os.getcwd()
        super().__init__(dataset, indices, wanted, skips_bad)
        self.identity = os.path.realpath(dataset.root)

    def item(self, at: int) -> tuple[Path, Any]:
        path, label = self.dataset.samples[self.indices.item(at)]
        transform = self.dataset.target_transform
        return Path(self._folder, path), transform(label) if transform else label

    def version(self, at: int, place: int) -> Version | None:
        return file_version(self.describe(at))

    def keys(self) -> list[str]:
        return [self._key(self.dataset.samples[index][0]) for index in self.indices.tolist()]

    def describe(self, at: int) -> str:
        return str(Path(self._folder, self.dataset.samples[self.indices.item(at)][0]))


class HuggingFacePart(Part):
    """Reads columns apart from each other, and images as they are stored."""

    hides_a_transform = True

    def __init__(self, dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> None:
        self._stored = dataset.with_format(None)
        self._cells = dataset.with_format("arrow")
        self._features = features = dataset.features
        self._images = [name for name in features if type(features[name]).__name__ == "Image"]
        self._is_transformed = dataset.format["type"] == "custom"
        self._is_plain = not self._is_transformed and not any(map(callable, wanted))
        # With a mode such as "L", the library's own decoding changes the pixels.
        self._converted = [n for n in self._images if features[n].mode not in (None, "RGB")]
        arrays = [name for name in features if _has_several_axes(features[name])]
        if self._is_plain:
            dataset = self._stored
            for name in self._images:
                if name not in self._converted:
                    dataset = dataset.cast_column(name, replace(features[name], decode=False))
            if arrays:
                dataset = dataset.with_format("numpy", arrays, output_all_columns=True)
        super().__init__(dataset, indices, wanted, skips_bad)
        self.identity = f"Hugging Face {dataset._fingerprint}"
        if self._is_plain:
            self.dataset = dataset.remove_columns(list(set(features) - {self.image, self.label}))

    def read(self, at: int) -> ImageFile:
        file = super().read(at)
        if isinstance(file, Path) and ":/" in str(file) and self._is_plain:
            # Only the library can follow its URLs, such as those into an archive.
            with INDEXING:
                return as_file(self._stored[self.indices.item(at)][self.image])
        return file

    def version(self, at: int, place: int) -> Version | None:
        """The data set's fingerprint covers what its table holds, but no file that it names."""
        with INDEXING:
            row = self._cells[self.indices.item(at)]
        if self._is_plain:
            cells = row[self.image].to_pylist()
        else:
            (others,) = row.to_pylist()
            cells = [others.pop(name) for name in self._images]
            # The user's code may open a file that another field names, in any folder.
            if not cells or _names_an_image(others):
                return super().version(at, place)
        files = list(filter(None, map(_path_in, cells)))
        if any("://" in file for file in files):
            return super().version(at, place)
        if files and self._is_plain and self.image not in self._converted:
            return file_version(Path(files[0]))
        return _made_from(files, str(place))

    def field(self, name: str) -> Field:
        field = super().field(name)._replace(class_names=self._names_of(name))
        if self._is_transformed or name not in self._features:
            return field
        return field._replace(read=partial(self._values, name))

    def label_lists(self) -> Iterator[tuple[str, list[Any]]]:
        if isinstance(self.label, str) and self.label in self._features:
            yield self.label, list(map(as_label, self._values(self.label)))

    def own_class_names(self) -> Mapping[int, str]:
        return self._names_of(self.label)

    def _names_of(self, name: Any) -> dict[int, str]:
        return dict(enumerate(getattr(self._features.get(name), "names", ())))

    def _values(self, name: str) -> list[Any]:
        with INDEXING:
            batches = self._stored.select_columns([name]).iter(_ROWS_AT_ONCE)
            values = [value for batch in batches for value in batch[name]]
        return [values[index] for index in self.indices.tolist()]


def _indexes_like(dataset: Any, module: str, name: str) -> bool:
    """A subclass with indexing of its own may give anything."""
    kind = getattr(sys.modules.get(module), name, None)
    return bool(kind and type(dataset).__getitem__ is kind.__getitem__)


def _is_torchvisions(thing: Any, *names: str) -> bool:
    named = thing if hasattr(thing, "__name__") else type(thing)
    return str(named.__module__).startswith("torchvision.") and named.__name__ in names


def _changes_pixels(transform: Any) -> bool:
    if _is_torchvisions(transform, "Compose"):
        return any(map(_changes_pixels, transform.transforms))
    is_conversion = _is_torchvisions(transform, "ToTensor", "PILToTensor", "ToImage")
    return transform is not None and not is_conversion


def _made_from(files: Sequence[str], place: str) -> Version | None:
    """Has the item's place too, as two items may make different images of one file."""
    versions = list(filter(None, map(file_version, files)))
    if len(versions) < len(files):
        return None
    return Version("\0".join([place, *(version.text for version in versions)]))


def _has_several_axes(feature: Any) -> bool:
    """Whether it is an `Array2D` or the like, or lists of lists."""
    return hasattr(feature, "shape") or hasattr(getattr(feature, "feature", None), "feature")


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
    return isinstance(cell, str) and is_image(cell)
