"""A tree in an object store, through fsspec."""

import errno
import os
import posixpath
import random
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import count
from typing import IO, Any, TypeVar

import xxhash

from ..._errors import BackendError, DataError, OptionError, ReadFault, some
from ..._runtime.locks import Lock
from ..._runtime.stamps import MISSING, Stamp
from .blob import Blob
from .tree import Kind, Tree

_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "hf": "huggingface_hub"}
# What stores call the mark of an object's contents, with the most telling first.
_VERSIONS = ("ETag", "etag", "generation", "blob_id", "md5Hash", "mtime", "LastModified", "created")
_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4)
_MOST_SINGLE_LOOKS, _BUFFER_BYTES = 16, 256 << 10
_CHANGED = "it has changed or gone since the catalog was opened"
_Value = TypeVar("_Value")


class BucketTree(Tree):
    """Lists a prefix once, and from then on reads only the versions that it has listed.

    The options may hold credentials. So they never go into a path, a stamp or a message, and
    neither does the text of a client's error, which may quote a request.
    """

    reads_at_once = 128

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._url, self._options = url, dict(options)
        self._scheme = url[: url.index("://") + 3]
        self._is_s3 = _PACKAGES.get(self._scheme[:-3]) == "s3fs"
        self._files: dict[str, tuple[int, str]] = {}
        """Each object's size and version."""
        self._folders: dict[str, dict[str, Kind]] = {}
        """Only those that are wholly listed."""
        self._looked_at: dict[str, Kind | None] = {}
        self._clients: dict[int, Any] = {}
        self._s3_readers: dict[int, Any] = {}
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clients": {}, "_s3_readers": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=Lock())

    def kind(self, path: str) -> Kind | None:
        if path in self._files:
            return "file"
        if self._is_listed(path) or not path.startswith(self._scheme):
            return "folder" if self._folders.get(path) else None
        if path not in self._looked_at:
            # For as many as a manifest names, listing their folders takes fewer requests.
            if len(self._looked_at) >= _MOST_SINGLE_LOOKS and path.count("/") > 2:
                self._list(posixpath.dirname(path))
                return self.kind(path)
            self._looked_at[path] = self._look_at(path)
        return self._looked_at[path]

    def entries(self, folder: str) -> list[tuple[str, Kind]]:
        self._list(folder)
        return list(self._folders.get(folder, {}).items())

    def stamp(self, path: str) -> Stamp:
        if (kind := self.kind(path)) is None:
            return MISSING
        size, version = self._files[path] if kind == "file" else (0, repr(self.entries(path)))
        # With no time of change, it counts as settled: another write gives another version.
        return Stamp(size, xxhash.xxh3_64_intdigest(version.encode(errors="replace")) >> 1, 0)

    def open(self, path: str) -> IO[bytes]:
        return self._blob(path).open(_BUFFER_BYTES)

    def read(self, path: str) -> bytes:
        return (blob := self._blob(path)).read(0, blob.size)

    def read_range(self, path: str, offset: int, size: int) -> tuple[bytes, Stamp]:
        return self._blob(path).read(offset, size), self.stamp(path)

    def resolve(self, folder: str, written: str) -> str:
        if not written.startswith(self._scheme):
            written = posixpath.join(folder, written.lstrip("/"))
        return self._scheme + posixpath.normpath(written.removeprefix(self._scheme))

    def common_folder(self, paths: Sequence[str]) -> str:
        if common := posixpath.commonpath([path.removeprefix(self._scheme) for path in paths]):
            return self._scheme + common
        raise DataError(f"{self._url} lists images in several buckets")

    def _blob(self, path: str) -> Blob:
        if self.kind(path) != "file":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        size, version = self._files[path]
        get = self._get_from_s3 if self._is_s3 else self._get

        def fetch(offset: int, wanted: int) -> bytes:
            def attempt() -> bytes:
                if len(data := get(path, version, offset, offset + wanted)) != wanted:
                    raise ConnectionError
                return data

            try:
                return self._patiently(f"read {path}", attempt)
            except FileNotFoundError:
                raise OSError(_CHANGED) from None

        return Blob(size, fetch)

    def _get(self, path: str, version: str, start: int, end: int) -> bytes:
        """fsspec has no conditional read, so a second request tells what the first one got."""
        client = self._client()
        data: bytes = client.cat_file(path, start=start, end=end)
        client.invalidate_cache(path)
        if _version(client.info(path)) not in (version, None):
            raise FileNotFoundError
        return data

    def _get_from_s3(self, path: str, version: str, start: int, end: int) -> bytes:
        if (reader := self._s3_readers.get(os.getpid())) is None:
            from .s3 import S3Reader

            reader = self._s3_readers.setdefault(os.getpid(), S3Reader(self._client()))
        data: bytes = reader.get(path, version, start, end)
        return data

    def _look_at(self, path: str) -> Kind | None:
        try:
            info = self._patiently(f"look at {path}", lambda: self._client().info(path))
        except FileNotFoundError:
            return None
        except Refused:
            # Scanners also look beside a data set, where its credentials may not reach.
            if f"{path}/".startswith(f"{self._url}/") or self._url.startswith(f"{path}/"):
                raise
            return None
        if info["type"] != "file":
            return "folder"
        self._files[path] = info["size"], _version(info) or secrets.token_hex()
        return "file"

    def _is_listed(self, path: str) -> bool:
        while path and path not in self._folders:
            path = path.rpartition("/")[0]
        return bool(path)

    def _list(self, folder: str) -> None:
        with self._lock:
            if self._is_listed(folder):
                return
            client = self._client()
            found = self._patiently(f"list {folder}", lambda: self._find(folder))
            client.invalidate_cache()  # Its copy of the listing is far larger than ours.
            start = len(client._strip_protocol(folder).rstrip("/"))
            folders: dict[str, dict[str, Kind]] = {folder: {}}
            for name, info in sorted(found.items()):
                # Consoles make a folder as an empty object whose name ends in a slash.
                if info["type"] == "file" and name[start:] and not name.endswith("/"):
                    known = info["size"], _version(info) or secrets.token_hex()
                    self._files.setdefault(path := folder + name[start:], known)
                    _enter(folders, path)
            self._folders.update(folders)

    def _find(self, folder: str) -> Any:
        if self._is_s3:
            from .s3 import parse_dates_quickly

            parse_dates_quickly(self._client())
        return self._client().find(folder, detail=True)

    def _client(self) -> Any:
        """One for each process, as a forked child cannot use its parent's connections."""
        if (client := self._clients.get(os.getpid())) is None:
            with self._lock:
                client = self._clients.get(os.getpid()) or self._connect()
                self._clients[os.getpid()] = client
        return client

    def _connect(self) -> Any:
        protocol = self._scheme[:-3]
        try:
            import fsspec

            options = fsspec.config.conf.get(protocol, {}) | self._options
            if self._is_s3:
                # Three layers that each retry would multiply their waits.
                ours = {"max_pool_connections": self.reads_at_once, "retries": {"max_attempts": 0}}
                options["config_kwargs"] = ours | options.get("config_kwargs", {})
            options["skip_instance_cache"] = True
            client = fsspec.filesystem(protocol, **options)
        except ImportError:
            raise BackendError(
                f"{self._scheme} needs {_PACKAGES.get(protocol, 'a package for fsspec')}: "
                "install refgame's extra `s3`, `gcs` or `hf`"
            ) from None
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"fsspec does not know {self._scheme}, or refuses its storage_options "
                f"({some(self._options) or 'none'}): {type(error).__name__}"
            ) from None
        if self._is_s3:
            client.retries = 1
        return client

    def _patiently(self, action: str, call: Callable[[], _Value]) -> _Value:
        """Raises `FileNotFoundError` if the store says so, and otherwise the package's errors."""
        self._client()
        for tries in count():
            try:
                return call()
            except MemoryError:
                raise
            except Exception as error:  # Each store's client has errors of its own.
                kind, code = type(error), _code(error)
            if issubclass(kind, FileNotFoundError) or code in ("PreconditionFailed", "412"):
                raise FileNotFoundError
            why = code or kind.__name__
            if issubclass(kind, PermissionError) or "Credential" in why:
                raise Refused(
                    f"the store refuses to {action} ({why}): give it credentials, or for public "
                    "data on S3, storage_options={'anon': True}"
                )
            if issubclass(kind, TypeError | ValueError) or "Validation" in why:
                raise OptionError(
                    f"cannot {action} ({why}): check the URL, and the storage_options "
                    f"({some(self._options) or 'none'})"
                )
            if tries == len(_PAUSES):
                break
            time.sleep(_PAUSES[tries] * random.SystemRandom().uniform(0.5, 1))
        raise ReadFault(f"cannot {action} just now, after {tries + 1} tries: {why}")


class Refused(ReadFault):
    """Credentials can expire in a run, so this never counts as a bad image."""


def _version(info: Mapping[str, Any]) -> str | None:
    mark = next((info[name] for name in _VERSIONS if info.get(name)), None)
    # A store may give a time as a number in a listing, and as a date for one object.
    return mark and str(mark.timestamp() if isinstance(mark, datetime) else mark)


def _code(error: BaseException) -> str:
    """S3's word for what went wrong, such as `AccessDenied`."""
    reply = getattr(error.__cause__, "response", None)
    return str(reply.get("Error", {}).get("Code", "")) if isinstance(reply, dict) else ""


def _enter(folders: dict[str, dict[str, Kind]], path: str) -> None:
    kind: Kind = "file"
    while True:
        path, _, name = path.rpartition("/")
        is_known = path in folders
        folders.setdefault(path, {})[name] = kind
        if is_known:
            return
        kind = "folder"
