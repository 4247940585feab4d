"""Lists the images under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from .._errors import DataError
from .table import composed

IMAGE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif"}
)
_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found"})


def is_litter(name: str) -> bool:
    """Hidden files, and what archivers and file servers leave behind."""
    return name.startswith(".") or name in _LITTER


def is_image(name: str) -> bool:
    stem, _, extension = name.rpartition(".")
    return bool(stem) and extension.lower() in IMAGE_EXTENSIONS


def list_images(root: Path) -> list[str]:
    """Paths relative to `root`, ordered by code point within each folder."""
    return list(_walk(str(root), "", frozenset()))


def _walk(folder: str, prefix: str, ancestors: frozenset[tuple[int, int]]) -> Iterator[str]:
    try:
        status = os.stat(folder)
        identity = (status.st_dev, status.st_ino)
        if identity in ancestors:  # A symbolic link leads back up.
            return
        with os.scandir(folder) as scan:
            entries = [(composed(e.name), e.name, _is_folder(e)) for e in scan]
    except OSError as error:
        raise DataError(f"cannot list the folder {folder}: {error.strerror}") from error
    for _, name, is_folder in sorted(entries):
        if is_litter(name):
            continue
        if is_folder:
            yield from _walk(os.path.join(folder, name), f"{prefix}{name}/", ancestors | {identity})
        elif is_image(name):
            yield prefix + name


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that points at itself.
        return False
