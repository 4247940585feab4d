"""A tree in an object store, through fsspec."""

import errno
import os
import posixpath
import random
import secrets
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import IO, Any, Literal, TypeVar

import tenacity
import xxhash

from ..._errors import BackendError, DataError, OptionError, ReadFault, some
from ..._runtime.locks import Lock
from ..._runtime.stamps import MISSING, Stamp
from .blob import Blob
from .tree import Kind, Tree

_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "hf": "huggingface_hub"}
# The fields in which stores give an object's version, with the most reliable first.
_VERSIONS = ("ETag", "etag", "generation", "blob_id", "md5Hash", "mtime", "LastModified", "created")
_TRIES = 8
_FIRST_PAUSE = 0.1
# After looking at this many single objects, as for a manifest, listing their folders is quicker.
_MOST_SINGLE_LOOKS = 16
_BUFFER_BYTES = 256 << 10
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
        self._url = url
        self._options = dict(options)
        self._protocol = url.partition("://")[0]
        self._scheme = f"{self._protocol}://"
        self._is_s3 = _PACKAGES.get(self._protocol) == "s3fs"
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
            has_folder = "/" in path.removeprefix(self._scheme)
            if has_folder and len(self._looked_at) >= _MOST_SINGLE_LOOKS:
                self._list(posixpath.dirname(path))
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
            size, version = self._files[path]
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
        blob = self._blob(path)
        return blob.read(0, blob.size)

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

    def _blob(self, path: str) -> Blob:
        if self.kind(path) != "file":
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        size, version = self._files[path]
        get = self._get_from_s3 if self._is_s3 else self._get

        def fetch(offset: int, wanted: int) -> bytes:
            def attempt() -> bytes:
                data = get(path, version, offset, offset + wanted)
                if len(data) != wanted:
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
        reader = self._s3_readers.get(os.getpid())
        if reader is None:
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
            is_in_data_set = f"{path}/".startswith(f"{self._url}/")
            is_above_data_set = self._url.startswith(f"{path}/")
            if is_in_data_set or is_above_data_set:
                raise
            return None
        if info["type"] != "file":
            return "folder"
        self._files[path] = _size_and_version(info)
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
                    path = folder + name[start:]
                    self._files.setdefault(path, _size_and_version(info))
                    _enter(folders, path)
            self._folders.update(folders)

    def _find(self, folder: str) -> Any:
        if self._is_s3:
            from .s3 import parse_dates_quickly

            parse_dates_quickly(self._client())
        return self._client().find(folder, detail=True)

    def _client(self) -> Any:
        """One for each process, as a forked child cannot use its parent's connections."""
        client = self._clients.get(os.getpid())
        if client is None:
            with self._lock:
                client = self._clients.get(os.getpid()) or self._connect()
                self._clients[os.getpid()] = client
        return client

    def _connect(self) -> Any:
        protocol = self._protocol
        try:
            import fsspec

            options = fsspec.config.conf.get(protocol, {}) | self._options
            if self._is_s3:
                # botocore and s3fs must not retry too, or the three layers' waits would multiply.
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
        self._client()  # A failure to make it is not worth another try.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: _verdict(error) == "passing"),
            wait=_pause,
            stop=tenacity.stop_after_attempt(_TRIES),
            reraise=True,
        )
        try:
            return retrying(call)
        except MemoryError:
            raise
        except Exception as error:  # Each store's client has errors of its own.
            verdict = _verdict(error)
            why = _why(error)
        # Raised out here, so that the client's error and its text are not chained to ours.
        if verdict == "gone":
            raise FileNotFoundError
        if verdict == "refused":
            raise Refused(
                f"the store refuses to {action} ({why}): give it credentials, or for public "
                "data on S3, storage_options={'anon': True}"
            )
        if verdict == "invalid":
            raise OptionError(
                f"cannot {action} ({why}): check the URL, and the storage_options "
                f"({some(self._options) or 'none'})"
            )
        raise ReadFault(f"cannot {action} just now, after {_TRIES} tries: {why}")


class Refused(ReadFault):
    """Credentials can expire in a run, so this never counts as a bad image."""


def _verdict(error: BaseException) -> Literal["gone", "refused", "invalid", "passing"] | None:
    """What a client's error means, or `None` for one that is not about the request."""
    if isinstance(error, MemoryError) or not isinstance(error, Exception):
        return None
    why = _why(error)
    if isinstance(error, FileNotFoundError) or why in ("PreconditionFailed", "412"):
        return "gone"
    if isinstance(error, PermissionError) or "Credential" in why:
        return "refused"
    if isinstance(error, TypeError | ValueError) or "Validation" in why:
        return "invalid"
    return "passing"


def _why(error: BaseException) -> str:
    """S3's word for what went wrong, such as `AccessDenied`, or else the error's type."""
    reply = getattr(error.__cause__, "response", None)
    code = reply.get("Error", {}).get("Code") if isinstance(reply, dict) else None
    return str(code or type(error).__name__)


def _pause(state: tenacity.RetryCallState) -> float:
    """Doubles each time. tenacity's own jitter would draw from the user's seeded `random`."""
    longest = _FIRST_PAUSE * 2.0 ** (state.attempt_number - 1)
    return random.SystemRandom().uniform(longest / 2, longest)


def _version(info: Mapping[str, Any]) -> str | None:
    for name in _VERSIONS:
        mark = info.get(name)
        if mark:
            # A store may give a time as a number in a listing, and as a date for one object.
            return str(mark.timestamp() if isinstance(mark, datetime) else mark)
    return None


def _size_and_version(info: Mapping[str, Any]) -> tuple[int, str]:
    """An object without a version gets a random one, so that no later run trusts its rows."""
    return info["size"], _version(info) or secrets.token_hex()


def _enter(folders: dict[str, dict[str, Kind]], path: str, kind: Kind = "file") -> None:
    """Adds a path to its folder, and any new folder to the one above it."""
    folder, _, name = path.rpartition("/")
    is_new = folder not in folders
    folders.setdefault(folder, {})[name] = kind
    if is_new:
        _enter(folders, folder, "folder")
