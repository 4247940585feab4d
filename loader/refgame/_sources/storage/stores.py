"""What differs between object stores: how to read one version of an object, and their errors.

Each store's own client finds the credentials and retries what may pass.
"""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from ..._errors import BackendError, OptionError, some
from ..._runtime.per_process import PerProcess

Info = Mapping[str, Any]


class Stored(NamedTuple):
    size: int
    version: str
    is_encoded: bool
    """The store keeps it compressed. Then `size` is not the file's, and it has no ranges."""


class Store:
    """Any file system of fsspec's. Its methods raise the client's own errors."""

    package = "a package for fsspec"
    reads_at_once = 128
    version_fields: tuple[str, ...] = ("ETag", "etag", "mtime", "LastModified", "created")
    root = ""
    """If set, one listing of this is cheaper than one for each folder in it."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url = url
        self.options = dict(options)
        self._client = PerProcess(self._connect)

    @property
    def client(self) -> Any:
        return self._client.get()

    def look_at(self, path: str) -> Stored | None:
        """`None` for a folder."""
        info = self.client.info(self._name(path))
        return self._stored(info) if _is_file(info) else None

    def files_under(self, folder: str) -> dict[str, Stored]:
        from fsspec.core import strip_protocol

        name = self._name(folder)
        found = self.client.find(name, detail=True)
        self.client.dircache.clear()  # Its copy of the listing is far larger than ours.
        start = strip_protocol(name).rstrip("/") + "/"
        return {
            f"{folder}/{inner.removeprefix(start)}": self._stored(info)
            for inner, info in found.items()
            if inner.startswith(start) and _is_file(info)
        }

    def read(self, path: str, stored: Stored, start: int, end: int) -> bytes:
        """Raises `FileNotFoundError` if that version is gone."""
        data: bytes = self.client.cat_file(path, start=start, end=end)
        # fsspec has no conditional read, so a second request tells what the first one got.
        self.client.invalidate_cache(path)
        if self._version(self.client.info(path)) not in (stored.version, None):
            raise FileNotFoundError
        return data

    def _connect(self) -> Any:
        protocol = self.url.partition("://")[0]
        try:
            import fsspec

            return fsspec.filesystem(protocol, **self.options | {"skip_instance_cache": True})
        except ImportError:
            raise BackendError(
                f"{protocol}:// needs {self.package}: install refgame's extra `s3`, `gcs` or `hf`"
            ) from None
        except (OSError, TypeError, ValueError) as error:
            raise OptionError(
                f"fsspec does not know {protocol}://, or refuses its storage_options "
                f"({some(self.options) or 'none'}): {type(error).__name__}"
            ) from None

    def _name(self, path: str) -> str:
        """What the client is asked for."""
        return path

    def _stored(self, info: Info) -> Stored:
        # An object without a version gets a random one, so that no later run trusts its rows.
        version = self._version(info) or secrets.token_hex()
        return Stored(info["size"], version, info.get("contentEncoding") == "gzip")

    def _version(self, info: Info) -> str | None:
        mark = next(filter(None, map(info.get, self.version_fields)), None)
        if isinstance(mark, datetime):  # A listing may give the same time as a number.
            mark = mark.timestamp()
        return str(mark) if mark else None


class S3(Store):
    package = "s3fs"

    def read(self, path: str, stored: Stored, start: int, end: int) -> bytes:
        from fsspec.asyn import sync

        bucket, _, key = path.partition("://")[2].partition("/")
        asked = {
            "Range": f"bytes={start}-{end - 1}",
            "IfMatch": stored.version,
        } | self.client.req_kw
        reply = self.client.call_s3("get_object", Bucket=bucket, Key=key, **asked)
        if reply["ETag"].strip('"') != stored.version.strip('"'):  # Some stores ignore `IfMatch`.
            raise FileNotFoundError
        with suppress(Exception):
            return bytes(sync(self.client.loop, reply["Body"].read))
        # The reply broke off. s3fs retries that only in its own reads, which are not conditional.
        return super().read(path, stored, start, end)

    def _connect(self) -> Any:
        client = super()._connect()
        client.config_kwargs = {"max_pool_connections": self.reads_at_once} | client.config_kwargs
        client.connect()
        # botocore's own parser of dates takes most of a listing's time.
        parsers = client.session.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=_date)
        return client


class CloudStorage(Store):
    package = "gcsfs"
    version_fields = ("generation",)  # The ETag also changes with an object's metadata.

    def read(self, path: str, stored: Stored, start: int, end: int) -> bytes:
        headers = {} if stored.is_encoded else {"Range": f"bytes={start}-{end - 1}"}
        # Not `cat_file`, which in earlier releases ignores the generation.
        url = self.client.url(path)
        return bytes(self.client.call("GET", url, headers=headers, generation=stored.version)[1])


class Hub(Store):
    """One repository of Hugging Face's, at the commit that it had when it was opened."""

    package = "huggingface_hub"
    reads_at_once = 16  # The Hub limits the rate of requests.
    version_fields = ("blob_id",)

    def read(self, path: str, stored: Stored, start: int, end: int) -> bytes:
        from huggingface_hub import constants, hf_hub_url, utils

        # The file system's own reads list the file's folder, and fetch 5 MiB at least.
        url = hf_hub_url(filename=self._inside(path), endpoint=self.client.endpoint, **self._commit)
        headers = utils.build_hf_headers(token=self.client.token)
        headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        reply = utils.http_backoff(
            "GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
        )
        utils.hf_raise_for_status(reply)
        is_whole = len(reply.content) == stored.size  # A mirror may ignore the range.
        return bytes(reply.content[start:end] if is_whole else reply.content)

    def _name(self, path: str) -> str:
        if not self.root:
            self._pin()
        repository = self.root.partition("@")[0]
        return f"{repository}@{self._commit['revision']}/{self._inside(path)}".rstrip("/")

    def _inside(self, path: str) -> str:
        if not f"{path}/".startswith(f"{self.root}/"):
            raise FileNotFoundError
        return path[len(self.root) + 1 :]

    def _pin(self) -> None:
        from huggingface_hub import HfApi

        if self.url.startswith("hf://buckets/"):
            raise OptionError("the Hub's buckets have no commits to read from: download the data")
        place = self.client.resolve_path(self.url)
        repository = {"repo_id": place.repo_id, "repo_type": place.repo_type}
        api = HfApi(endpoint=self.client.endpoint, token=self.client.token)
        commit = api.repo_info(revision=place.revision, **repository).sha
        self._commit: dict[str, Any] = repository | {"revision": commit}
        self.root = self.url.removesuffix(place.path_in_repo).rstrip("/")


def store_of(url: str, options: Mapping[str, Any]) -> Store:
    stores = {"s3": S3, "s3a": S3, "gs": CloudStorage, "gcs": CloudStorage, "hf": Hub}
    return stores.get(url.partition("://")[0], Store)(url, options)


def status_of(error: BaseException | None) -> tuple[int, str]:
    """The HTTP status behind a client's error, or 0, and a word for it that holds no secret."""
    name = type(error).__name__
    while error:
        reply = getattr(error, "response", None)
        if isinstance(reply, dict):  # botocore's, with a code such as `AccessDenied`.
            return reply["ResponseMetadata"]["HTTPStatusCode"], reply["Error"].get("Code", name)
        status = getattr(reply, "status_code", None) or getattr(error, "code", None)
        if str(error).startswith("Forbidden"):  # gcsfs tells this one only in words.
            status = 403
        if isinstance(status, int):
            return status, f"HTTP {status}"
        error = error.__cause__
    return 0, name


def _is_file(info: Info) -> bool:
    """Consoles make a folder as an object whose name ends in a slash."""
    return info["type"] == "file" and not info["name"].endswith("/")


def _date(value: Any) -> Any:
    from botocore.utils import parse_timestamp

    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(value)
    return parse_timestamp(value)
