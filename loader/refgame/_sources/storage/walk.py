"""Lists the files under a folder."""

import posixpath
import re
from collections.abc import Hashable, Iterator
from pathlib import PurePath

from ..._errors import DataError
from ..._table.table import composed
from ..scan import Findings

IMAGE_EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif"}
    | {"mpo", "avif", "heic", "heif", "pbm", "pgm", "ppm", "pnm"}
)
_LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found"})
_SKETCHY_VARIANT = re.compile(r"tx_\d{12}")


def is_litter(name: str) -> bool:
    """Hidden files, and what archivers and file servers leave behind."""
    return name.startswith(".") or name.endswith("_$folder$") or name in _LITTER


def extension(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return suffix.lower() if stem else ""


def is_image(name: str) -> bool:
    return extension(name) in IMAGE_EXTENSIONS


def list_files(root: str, findings: Findings) -> list[str]:
    """Paths relative to `root`, ordered by code point within each folder."""
    tree = findings.tree
    above = frozenset(tree.identity(str(path)) for path in PurePath(tree.location(root)).parents)
    return list(_walk(root, "", above, findings))


def _walk(
    folder: str, prefix: str, above: frozenset[Hashable], findings: Findings
) -> Iterator[str]:
    try:
        identity = findings.tree.identity(folder)
        if identity in above:  # A symbolic link leads back up.
            return
        findings.watch(folder)
        entries = sorted(
            (composed(name), name, kind) for name, kind in findings.tree.entries(folder)
        )
    except OSError as error:
        raise DataError(f"cannot list the folder {folder}: {error.strerror}") from error
    has_variant = False
    for _, name, kind in entries:
        if is_litter(name):
            findings.account.litter += 1
            continue
        if kind == "folder":
            # Sketchy repeats its items in several crops. The first is the original.
            if _SKETCHY_VARIANT.fullmatch(name):
                if has_variant:
                    findings.account.litter += 1
                    continue
                has_variant = True
            inner = posixpath.join(folder, name)
            yield from _walk(inner, f"{prefix}{name}/", above | {identity}, findings)
        elif kind == "file" or (kind == "dead link" and is_image(name)):
            yield prefix + name
        elif kind == "dead link":
            findings.watch(posixpath.join(folder, name))
            findings.account.leave_out([prefix + name], "these links lead nowhere")
        else:  # A pipe or a device.
            findings.account.litter += 1
