"""Finds the files that a manifest names."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from ..._errors import some
from ..._table.table import composed
from ..scan import Findings
from ..storage.walk import is_image, is_litter

IMAGES_FOLDER = re.compile(r"(jpe?g|png)?[-_ ]?(images?|imgs?|pics|pictures)|jpe?gs?|pngs?", re.I)


class Listings:
    """Finds files by either Unicode form of their accents, and ids without their extensions.

    A missing file with an image's extension fails only when it is read.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings, self._tree = findings, findings.tree
        self._names: dict[str, dict[str, str]] = {}
        self._stems: dict[str, dict[str, list[str]]] = {}

    def find(self, folder: str, written: str) -> str:
        """Raises `ValueError`."""
        path = self._tree.resolve(folder, written.replace("\\", "/"))
        if "\0" not in path:
            if is_image(path) or self._tree.kind(path) == "file":
                return self._as_on_disk(path)
            if len(found := self._with_extensions(path)) == 1:
                return found[0]
            if found:
                raise ValueError(f"{written!r} could be any of {some(found)}: add its extension")
        raise ValueError(f"{written!r} is not an image file in {folder}, even with an extension")

    def start_of(self, listing: str, written: Sequence[str]) -> str:
        """The folder where a list's paths start: its own, unless none of `written` is there.

        Then it is one inside that, or the folder above, or that one's `images`.
        """
        folder, name = os.path.split(listing)
        if any(self._exists(folder, path) for path in written):
            return folder
        above = os.path.dirname(folder)
        choices = [*self._folders(folder), above, *filter(_is_for_images, self._folders(above))]
        counts = {inner: sum(self._exists(inner, path) for path in written) for inner in choices}
        if not (most := max(counts.values())):
            return folder
        best = [inner for inner, count in counts.items() if count == most]
        # `train.csv` lists `train` or `train_images`, where `test` may have the same names.
        words = _words(name.rpartition(".")[0])
        named = [inner for inner in best if words & _words(os.path.basename(inner))]
        if len(best := named or list(filter(_is_for_images, best)) or best) > 1:
            raise ValueError(f"its files are in each of {some(best)}: put one before each path")
        return best[0]

    def _exists(self, folder: str, written: str) -> bool:
        if "\0" in (path := self._tree.resolve(folder, written.replace("\\", "/"))):
            return False
        is_there = self._tree.kind(self._as_on_disk(path)) == "file"
        return is_there or (not is_image(path) and bool(self._with_extensions(path)))

    def _folders(self, folder: str) -> list[str]:
        names = sorted(name for name in self._listed(folder).values() if not is_litter(name))
        paths = (os.path.join(folder, name) for name in names if not is_image(name))
        return [path for path in paths if self._tree.kind(path) == "folder"]

    def _with_extensions(self, path: str) -> list[str]:
        folder, stem = os.path.split(path)
        if (folder := self._as_on_disk(folder)) not in self._stems:
            self._stems[folder] = defaultdict(list)
            for name in sorted(filter(is_image, self._listed(folder).values())):
                self._stems[folder][composed(name).rpartition(".")[0]].append(name)
        return [os.path.join(folder, name) for name in self._stems[folder].get(composed(stem), ())]

    def _as_on_disk(self, path: str) -> str:
        if path.isascii() or self._tree.kind(path):
            return path
        folder, name = os.path.split(path)
        folder = self._as_on_disk(folder)
        return os.path.join(folder, self._listed(folder).get(composed(name), name))

    def _listed(self, folder: str) -> dict[str, str]:
        if folder not in self._names:
            self._findings.watch(folder)
            try:
                present = self._tree.entries(folder) if self._tree.kind(folder) == "folder" else []
            except PermissionError:
                present = []
            self._names[folder] = {composed(entry): entry for entry, _ in present}
        return self._names[folder]


def _is_for_images(folder: str) -> bool:
    return bool(IMAGES_FOLDER.fullmatch(os.path.basename(folder)))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower())) - {"labels", "label", "annotations"}
