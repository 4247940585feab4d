"""Shortcuts for torchvision's and Hugging Face's data sets, neither of which is imported."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...._arrays import Ints
from .fields import Label, Wanted, as_label
from .part import INDEXING, Part
from .pictures import ImageFile, as_file

_ROWS_AT_ONCE = 1024


def part_for(dataset: Any, wanted: Wanted) -> type[Part]:
    def indexes_like(module: str, name: str) -> bool:
        """A subclass with indexing of its own may give anything."""
        kind = getattr(sys.modules.get(module), name, None)
        return bool(kind and type(dataset).__getitem__ is kind.__getitem__)

    if indexes_like("datasets", "Dataset"):
        return HuggingFacePart
    if any(map(callable, wanted)):  # A user's function expects the real item.
        return Part
    is_folder = indexes_like("torchvision.datasets", "DatasetFolder")
    return FolderPart if is_folder and _gives_files_as_they_are(dataset) else Part


def _gives_files_as_they_are(folder: Any) -> bool:
    def is_torchvisions(thing: Any, *names: str) -> bool:
        named = thing if hasattr(thing, "__name__") else type(thing)
        return named.__module__.startswith("torchvision.") and named.__name__ in names

    transform = folder.transform
    steps = transform.transforms if is_torchvisions(transform, "Compose") else [transform]
    return is_torchvisions(folder.loader, "default_loader", "pil_loader") and all(
        step is None or is_torchvisions(step, "ToTensor", "PILToTensor", "ToImage")
        for step in steps
    )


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

    def keys(self) -> list[str]:
        root, samples = os.path.join(self.dataset.root, ""), self.dataset.samples
        paths = (os.fspath(samples[index][0]) for index in self.indices.tolist())
        return [path.removeprefix(root).replace(os.sep, "/") for path in paths]

    def describe(self, at: int) -> str:
        return str(self.path(at))


class HuggingFacePart(Part):
    """Reads columns apart from each other, and images as they are stored."""

    def __init__(self, dataset: Any, indices: Ints, wanted: Wanted, skips_bad: bool) -> None:
        self._stored, self._features = dataset.with_format(None), dataset.features
        self._is_transformed = dataset.format["type"] == "custom"
        self._decoded = None
        if not (self._is_transformed or any(map(callable, wanted))):
            self._decoded = dataset = self._stored
            for name, feature in self._features.items():
                # With a mode such as "L", its own decoding changes the pixels.
                if type(feature).__name__ == "Image" and feature.mode in (None, "RGB"):
                    dataset = dataset.cast_column(name, replace(feature, decode=False))
        super().__init__(dataset, indices, wanted, skips_bad)
        self.identity = f"Hugging Face {dataset._fingerprint}"
        if self._decoded is not None:
            self.dataset = dataset.select_columns(list({self.image, self.label} - {None}))

    def read(self, at: int) -> ImageFile:
        file = super().read(at)
        if isinstance(file, Path) and ":/" in str(file) and self._decoded is not None:
            # Only the library can follow its URLs, such as those into an archive.
            with INDEXING:
                return as_file(self._decoded[self.indices.item(at)][self.image])
        return file

    def path(self, at: int) -> Path | None:
        with INDEXING:
            value = None if self._decoded is None else self.item(at)[self.image]
        is_linked = isinstance(value, dict) and not value["bytes"] and value["path"]
        path = value["path"] if is_linked else value  # type: ignore[index]
        return Path(path) if isinstance(path, str) and "://" not in path else None

    def columns(self) -> Mapping[str, Callable[[], list[Any]]]:
        if self._is_transformed:
            return super().columns()
        return {name: partial(self._values, name) for name in self._others}

    def _values(self, name: str) -> list[Any]:
        with INDEXING:
            batches = self._stored.select_columns([name]).iter(_ROWS_AT_ONCE)
            values = [value for batch in batches for value in batch[name]]
        return [values[index] for index in self.indices.tolist()]

    def _label_lists(self) -> Iterator[tuple[str, list[Label]]]:
        if isinstance(self.label, str) and self.label in self._features:
            with suppress(TypeError):
                yield self.label, list(map(as_label, self._values(self.label)))

    def _class_names(self) -> Sequence[str]:
        return getattr(self._features.get(self.label), "names", ())

    def _named_fields(self) -> list[str]:
        return [name for name, feature in self._features.items() if hasattr(feature, "names")]
