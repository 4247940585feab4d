"""What zip and tar files have in common: named members in folders."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..._errors import DataError, some
from .blob import Blob
from .tree import Kind

SUFFIX = r"\.(?:zip|tar|tgz|tbz2?|txz|tzst|tar\.(?:gz|bz2|xz|zstd?))"
_ENDING = re.compile(rf"(?<=[^/]){SUFFIX}\Z", re.IGNORECASE)
_LONGEST_ENDING = len("x.tar.zstd")
MOST_MEMBERS = 5_000_000
_MOST_FOLDER_DEPTH = 100
_MOST_LINK_HOPS = 8
CHUNK_BYTES = 4 << 20


def archive_suffix(name: str) -> str:
    """Such as `.zip` or `.tar.gz`, or nothing for another file."""
    found = _ENDING.search(name[-_LONGEST_ENDING:])
    return found[0].lower() if found else ""


def is_tar(name: str) -> bool:
    return archive_suffix(name) not in ("", ".zip")


def archive_stem(name: str) -> str:
    return name[: len(name) - len(archive_suffix(name))]


def too_many_members(path: str) -> DataError:
    return DataError(f"{path} has more than the limit of {MOST_MEMBERS:,} members: extract it")


class Member(NamedTuple):
    offset: int
    size: int
    header: Any
    """What `zipfile` or `tarfile` needs to read it, unless its bytes simply lie at the offset."""


class Archive(ABC):
    """An archive's index, with names as extracting it would give them."""

    def __init__(self, path: str, blob: Blob) -> None:
        self.path = path
        self.blob = blob
        self.members: dict[str, Member] = {}
        self.folders: dict[str, dict[str, Kind]] = {"": {}}
        self.notes: list[str] = []
        """What the user should be warned of."""

    @abstractmethod
    def in_place(self, member: Member) -> Blob | None:
        """A member's bytes, if they are stored as they are. Raises `OSError`."""

    @abstractmethod
    def chunks(self, member: Member) -> Iterator[bytes]:
        """A member's real bytes. Raises `OSError`."""

    def kind(self, name: str) -> Kind | None:
        if not name:
            return "folder"
        folder, _, last = name.rpartition("/")
        return self.folders.get(folder, {}).get(last)

    def index(self, listed: Iterable[tuple[str, Member | str]]) -> None:
        """Takes each file's name with its member, or with the name that it links to."""
        links = {}
        repeated = []
        for written, member in listed:
            name = _inside(written)
            if self.kind(name):
                repeated.append(name)
            if isinstance(member, str):
                links[name] = _inside(member)
                self.members.pop(name, None)
            else:
                self.members[name] = member
                links.pop(name, None)
            self._enter(name, "dead link" if name in links else "file")
        for name, target in links.items():
            for _ in range(_MOST_LINK_HOPS):
                target = links.get(target, target)
            if target in self.members:
                self.members[name] = self.members[target]
                self._enter(name, "file")
        if repeated:
            self.notes.append(
                f"{self.path} holds {some(repeated)} more than once: the last counts, "
                "as when it is extracted"
            )

    def _enter(self, name: str, kind: Kind) -> None:
        if name.count("/") > _MOST_FOLDER_DEPTH:
            raise DataError(
                f"{self.path} has folders deeper than the limit of {_MOST_FOLDER_DEPTH}"
            )
        folder, _, last = name.rpartition("/")
        if folder not in self.folders:
            self.folders[folder] = {}
            self._enter(folder, "folder")
        earlier = self.folders[folder].get(last, kind)
        if not last or (earlier == "folder") != (kind == "folder"):
            raise DataError(f"{self.path} holds {name!r} both as a file and as a folder")
        self.folders[folder][last] = kind


def _inside(name: str) -> str:
    """Without `./`, and without a start that would lead out of the archive."""
    return posixpath.normpath("/" + name.lstrip("/"))[1:]
