"""What a format of files is given, and what it must give."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..._errors import some
from ..._runtime.locks import cached_property
from ..files import FileSource
from ..leftovers import account_for, advice_for
from ..scan import Findings, Scan
from ..storage.walk import IMAGE_EXTENSIONS, is_image

MOST_ILLUSTRATIONS = 20
"""So many loose images may only illustrate a set of shards. More are taken for the data."""


@dataclass(frozen=True)
class Contents:
    """The files at the path that a user has opened: those in a folder, or the one file itself."""

    path: str
    layout: str
    """As the user gave it, so it may be `"auto"`."""
    root: str
    names: list[str]
    """The files' paths from the root, in order."""
    is_file: bool = False
    """An archive that stands for a folder does not count as a file."""

    @cached_property
    def images(self) -> list[str]:
        return [] if self.is_file else list(filter(is_image, self.names))

    @cached_property
    def others(self) -> list[str]:
        images = set(self.images)
        return [name for name in self.names if name not in images]

    @property
    def may_be_shards(self) -> bool:
        return len(self.images) <= MOST_ILLUSTRATIONS

    def account_for_others(self, findings: Findings) -> None:
        """Names the files that are no images, and that the scan has not read."""
        paths = {name: os.path.join(self.root, name) for name in self.others}
        unread = (name for name in paths if paths[name] not in findings.watched)
        account_for(unread, findings.account)

    def lack_of_images(self) -> str:
        """Tells the user that there are none, and what there is."""
        if self.is_file:
            return f"layout={self.layout!r} takes a folder of images, but {self.path} is a file"
        supported = ", ".join(sorted(IMAGE_EXTENSIONS))
        message = f"{self.path} holds no images ({supported}) or shards"
        if self.names:
            message += f"; found {some(self.names, 3)}{advice_for(self.names)}"
        return message


class Format(NamedTuple):
    """A way to keep a data set in files. `registry.FORMATS` lists them all.

    A format gives each file's rows as a `Sheet` of named fields, and leaves their roles to
    `find_roles`. `Sheets.scan` then makes the table, or `scan_listed` if the rows name image files.

    Example:
        import tomllib
        from functools import partial

        from refgame._errors import DataError
        from refgame._sources import files, listed, roles, sheets
        from refgame._sources.formats.interface import Format

        def read_toml(path, findings):
            try:
                rows = tomllib.loads("\\n".join(findings.tree.lines(path)))["image"]
            except (ValueError, KeyError) as error:
                raise DataError(f"{path} is no list of images: {error}") from None
            paths = roles.Field("path", lambda: [row["path"] for row in rows], holds_images=True)
            labels = roles.Field("label", lambda: [row.get("label") for row in rows])
            return sheets.Sheet(path, len(rows), [paths, labels], range(len(rows)), "entry")

        def scan(contents, findings):
            findings.watch(contents.path)  # The cached scan holds until this file changes.
            rows = sheets.Sheets([read_toml(contents.path, findings)])
            found = roles.find_roles(rows.fields.values(), findings.options, contents.path)
            return listed.scan_listed("toml", contents.root, rows, found, findings)

        source = partial(files.ImageFiles, read_sheet=read_toml)
        FORMAT = Format(("toml",), lambda contents: contents.path.endswith(".toml"), scan, source)
    """

    layouts: tuple[str, ...]
    """The values of `layout` that choose it. Each of its scans carries one of them."""
    claims: Callable[[Contents], bool]
    """Whether to try it if the user has chosen no layout. It goes by names, and reads nothing."""
    scan: Callable[[Contents, Findings], Scan]
    """Finds the items. If it raises `NoImages`, the next format that claims them is tried."""
    source: Callable[[Scan, str], FileSource]
    """Reads images and columns, given a scan that may come from the cache, and the opened path."""
