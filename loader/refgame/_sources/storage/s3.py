"""Reads from S3 with one request each, which fails if the object is no longer a given version."""

from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

from botocore.awsrequest import AWSRequest
from botocore.utils import parse_timestamp
from fsspec.asyn import sync

_PARTIAL_CONTENT = 206
_FIRST_SERVER_ERROR = 500
# The object is gone or has changed, or the store is busy. The whole client would hear the same.
_NOT_ABOUT_THE_ROUTE = (404, 412, 429)


def parse_dates_quickly(files: Any) -> None:
    """botocore's own parser of dates takes most of a listing's time."""
    files.connect()
    parsers = files.session.get_component("response_parser_factory")
    parsers.set_parser_defaults(timestamp_parser=_date)


def _date(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        if value[-1:] == "Z":
            return datetime.fromisoformat(value)
    return parse_timestamp(value)


class S3Reader:
    """botocore takes about as long to make a call as a photo takes to decode, and holds the GIL.

    So a read first goes straight to the client's own signer and connections. Whatever does not
    plainly succeed there goes through the whole client, which follows redirects and names errors.
    """

    def __init__(self, files: Any) -> None:
        self._files = files
        self._addresses: dict[str, str | None] = {}
        """Each bucket's URL, or `None` where only the whole client works."""

    def get(self, path: str, version: str, start: int, end: int) -> bytes:
        bucket, _, key = path.partition("://")[2].partition("/")
        wanted = f"bytes={start}-{end - 1}"
        data: bytes
        data, found = sync(self._files.loop, self._get, bucket, key, version, wanted)
        if found.strip('"') != version.strip('"'):  # Some stores ignore `If-Match`.
            raise FileNotFoundError
        return data

    async def _get(self, bucket: str, key: str, version: str, wanted: str) -> tuple[bytes, str]:
        status = 0
        if self._addresses.get(bucket, "") is not None:
            with suppress(Exception):  # The whole client tells what is wrong, if anything.
                reply = await self._send(bucket, key, {"Range": wanted, "If-Match": version})
                data = await reply.content
                status = reply.status_code
                if status == _PARTIAL_CONTENT:
                    return data, reply.headers["ETag"]
        asked = {"Bucket": bucket, "Key": key, "Range": wanted, "IfMatch": version}
        whole = await self._files._call_s3("get_object", **asked, **self._files.req_kw)
        try:
            data = await whole["Body"].read()
        finally:
            whole["Body"].close()
        # The whole client succeeded where the short way was turned down, so keep to it. That
        # happens for a bucket in another region, or one whose readers pay.
        if _PARTIAL_CONTENT < status < _FIRST_SERVER_ERROR and status not in _NOT_ABOUT_THE_ROUTE:
            self._addresses[bucket] = None
        return data, whole["ETag"]

    async def _send(self, bucket: str, key: str, headers: dict[str, str]) -> Any:
        address = self._addresses.get(bucket)
        if not address:
            example = await self._files._url(f"{bucket}/key")
            address = example.partition("?")[0].removesuffix("key")
            self._addresses[bucket] = address
        client = await self._files.get_s3(bucket)
        request = AWSRequest("GET", address + quote(key), headers)
        await client._request_signer.sign("GetObject", request)
        return await client._endpoint.http_session.send(request.prepare())
