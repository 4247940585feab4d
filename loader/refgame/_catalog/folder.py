"""A data set that is a folder of image files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import DataError, some, warn
from .build import build_table
from .layouts import LAYOUTS, Place, detect_layout
from .table import Table
from .walk import IMAGE_EXTENSIONS, list_images


@dataclass(frozen=True)
class Folder:
    root: Path

    def describe(self, key: str) -> str:
        return f"{self.root}/{key}"

    def read(self, key: str) -> bytes:
        with open(self.describe(key), "rb", buffering=0) as file:
            return file.readall()


def scan_folder(root: Path, layout: str) -> tuple[Table, str]:
    """The folder's items, and the name of its layout."""
    if not root.is_dir():
        raise DataError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}")
    keys = list_images(root)
    if not keys:
        raise DataError(f"{root} holds no images ({', '.join(sorted(IMAGE_EXTENSIONS))})")
    if layout == "auto":
        layout = detect_layout(keys)
    strays: list[str] = []
    table = build_table(_placed(keys, layout, strays))
    expected = f"the {layout!r} layout, {LAYOUTS[layout].pattern}"
    if not len(table):
        raise DataError(f"no image in {root} follows {expected}; found {some(strays)}")
    if strays:
        warn(f"left out of {root}, as they do not follow {expected}: {some(strays)}")
    return table, layout


def _placed(keys: Sequence[str], layout: str, strays: list[str]) -> Iterator[tuple[str, Place]]:
    for key in keys:
        if place := LAYOUTS[layout].place(key):
            yield key, place
        else:
            strays.append(key)
