"""A tree in an object store, through fsspec."""

import errno
import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, TypeVar

import xxhash

from ..._errors import DataError, OptionError, ReadFault, RefgameError, some
from ..._runtime.locks import Lock
from ..._runtime.per_process import PerProcess
from ..._runtime.stamps import MISSING, Stamp
from .blob import Blob
from .scratch import Scratch
from .stores import Stored, status_of, store_of
from .tree import Kind, Tree

# After looking at this many single objects, as for a manifest, listing their folders is quicker.
_MOST_SINGLE_LOOKS = 16
_BUFFER_BYTES = 256 << 10
# HTTP statuses. A version that has been replaced fails a read's condition, or its range.
_GONE = (404, 412, 416)
_BUSY = (408, 429)
_Value = TypeVar("_Value")


class BucketTree(Tree):
    """Lists a prefix once, and from then on reads only the versions that it has listed.

    The options may hold credentials. So they never go into a path, a stamp or a message, and
    neither does the text of a client's error, which may quote a request.
    """

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._url = url
        self._scheme = url.partition("://")[0] + "://"
        self._store = store_of(url, options)
        self.reads_at_once = self._store.reads_at_once
        self._files: dict[str, Stored] = {}
        self._folders: dict[str, dict[str, Kind]] = {}
        """Only those that are wholly listed."""
        self._looked_at: dict[str, Kind | None] = {}
        self._downloads: dict[str, Blob] = {}
        self._scratch = PerProcess(Scratch)
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_downloads": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=Lock())

    def kind(self, path: str) -> Kind | None:
        if path in self._files:
            return "file"
        if self._is_listed(path) or not path.startswith(self._scheme):
            return "folder" if self._folders.get(path) else None
        if path not in self._looked_at:
            if len(self._looked_at) >= _MOST_SINGLE_LOOKS:
                folder = self._store.root or posixpath.dirname(path)
                if folder.startswith(self._scheme) and path.startswith(f"{folder}/"):
                    self._list(folder)
                    return self.kind(path)
            self._looked_at[path] = self._look_at(path)
        return self._looked_at[path]

    def entries(self, folder: str) -> list[tuple[str, Kind]]:
        self._list(folder)
        return list(self._folders.get(folder, {}).items())

    def stamp(self, path: str) -> Stamp:
        kind = self.kind(path)
        if kind is None:
            return MISSING
        if kind == "file":
            size, version, _ = self._files[path]
        else:
            size = 0
            version = repr(self.entries(path))
        # The version stands in for the time of modification, as 63 bits. With no time of change,
        # the stamp counts as settled, which is right: another write gives another version.
        digest = xxhash.xxh3_64_intdigest(version.encode(errors="replace")) >> 1
        return Stamp(size, modified=digest, changed=0)

    def open(self, path: str) -> IO[bytes]:
        return self._blob(path).open(_BUFFER_BYTES)

    def read(self, path: str) -> bytes:
        size = self._stored(path).size
        return self._fetch(path, 0, size) if size else b""

    def read_range(self, path: str, offset: int, size: int) -> tuple[bytes, Stamp]:
        return self._blob(path).read(offset, size), self.stamp(path)

    def resolve(self, folder: str, written: str) -> str:
        if not written.startswith(self._scheme):
            written = posixpath.join(folder, written.lstrip("/"))
        return self._scheme + posixpath.normpath(written.removeprefix(self._scheme))

    def common_folder(self, paths: Sequence[str]) -> str:
        common = posixpath.commonpath([path.removeprefix(self._scheme) for path in paths])
        if not common:
            raise DataError(f"{self._url} lists images in several buckets")
        return self._scheme + common

    def _stored(self, path: str) -> Stored:
        if self.kind(path) != "file":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return self._files[path]

    def _blob(self, path: str) -> Blob:
        stored = self._stored(path)
        if not stored.is_encoded:
            return Blob(stored.size, lambda offset, size: self._fetch(path, offset, size))
        with self._lock:
            if path not in self._downloads:
                self._downloads[path] = self._scratch.get().keep([self.read(path)], path)
        return self._downloads[path]

    def _fetch(self, path: str, offset: int, size: int) -> bytes:
        stored = self._files[path]
        try:
            data = self._ask("read", self._store.read, path, stored, offset, offset + size)
        except FileNotFoundError:
            raise OSError("it has changed or gone since the catalog was opened") from None
        if len(data) != size and not stored.is_encoded:
            raise ReadFault(f"cannot read {path} just now: got {len(data)} bytes for {size}")
        return data

    def _look_at(self, path: str) -> Kind | None:
        try:
            stored = self._ask("look at", self._store.look_at, path)
        except FileNotFoundError:
            return None
        except Refused:
            # Scanners also look beside a data set, where its credentials may not reach.
            is_in_data_set = f"{path}/".startswith(f"{self._url}/")
            is_above_data_set = self._url.startswith(f"{path}/")
            if is_in_data_set or is_above_data_set:
                raise
            return None
        # Some tools mark a folder with an empty object of the same name.
        if stored is None or (not stored.size and self.entries(path)):
            return "folder"
        self._files[path] = stored
        return "file"

    def _is_listed(self, path: str) -> bool:
        while path and path not in self._folders:
            path = path.rpartition("/")[0]
        return bool(path)

    def _list(self, folder: str) -> None:
        with self._lock:
            if self._is_listed(folder):
                return
            found = self._ask("list", self._store.files_under, folder)
            folders: dict[str, dict[str, Kind]] = {folder: {}}
            for path in sorted(found):
                _enter(folders, path)
            for path in found.keys() - folders.keys():
                self._files.setdefault(path, found[path])
            self._folders.update(folders)

    def _ask(self, verb: str, call: Callable[..., _Value], path: str, *arguments: Any) -> _Value:
        """Raises `FileNotFoundError` if the store says so, and otherwise the package's errors."""
        try:
            return call(path, *arguments)
        except (MemoryError, RefgameError):
            raise
        except Exception as error:  # Each store's client has errors of its own.
            ours = self._translated(error, f"{verb} {path}")
        raise ours  # Out here, so that the client's error and its text are not chained to it.

    def _translated(self, error: Exception, action: str) -> Exception:
        status, why = status_of(error)
        if status in _GONE or (isinstance(error, FileNotFoundError) and not status):
            return FileNotFoundError()
        is_turned_down = 400 <= status < 500 and status not in _BUSY
        lacks_credentials = "Credential" in why or why == "RefreshError"
        if is_turned_down or lacks_credentials or isinstance(error, PermissionError):
            return Refused(
                f"the store refuses to {action} ({why}): check the URL, and give it credentials "
                "that may read there. For public data on S3, set FSSPEC_S3='{\"anon\": true}'"
            )
        if isinstance(error, TypeError | ValueError) or "Validation" in why:
            return OptionError(
                f"cannot {action} ({why}): check the URL, and the storage_options "
                f"({some(self._store.options) or 'none'})"
            )
        return ReadFault(f"cannot {action} just now: {why}")


class Refused(ReadFault):
    """Credentials can expire in a run, so this never counts as a bad image."""


def _enter(folders: dict[str, dict[str, Kind]], path: str, kind: Kind = "file") -> None:
    """Adds a path to its folder, and any new folder to the one above it."""
    folder, _, name = path.rpartition("/")
    is_new = folder not in folders
    folders.setdefault(folder, {})[name] = kind
    if is_new:
        _enter(folders, folder, "folder")
