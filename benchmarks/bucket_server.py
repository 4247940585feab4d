"""Serves a folder as an S3 bucket on loopback, with a delay: `FOLDER SECONDS PORT`.

It knows only listing and reading, so that it takes little of the cores that are being measured.
"""

import asyncio
import sys
from bisect import bisect_left
from pathlib import Path
from typing import cast
from urllib.parse import parse_qsl, quote, unquote, urlsplit

_DATE, _PAGE = "2020-01-01T00:00:00.000Z", 1000


class Bucket:
    def __init__(self, root: Path) -> None:
        files = (path for path in root.rglob("*") if path.is_file())
        self._root = root
        self._sizes = {path.relative_to(root).as_posix(): path.stat().st_size for path in files}
        self._keys = sorted(self._sizes)

    def reply(self, request: str) -> bytes:
        method, target, _ = request.split(" ", 2)
        url, status, size = urlsplit(target), "200 OK", None
        key, body = unquote(url.path[1:].partition("/")[2]), b""
        if url.query:
            body = self._listing(dict(parse_qsl(url.query)))
        elif key not in self._sizes:
            status = "404 Not Found"
        elif method == "HEAD":
            size = self._sizes[key]
        else:
            wanted = request.lower().partition("range: bytes=")[2].split()[0]
            first, last = map(int, wanted.split("-"))
            with open(self._root / key, "rb", buffering=0) as file:
                file.seek(first)
                status, body = "206 Partial Content", file.read(last + 1 - first)
        head = f'HTTP/1.1 {status}\r\nETag: "1"\r\nContent-Length: {size or len(body)}\r\n\r\n'
        return head.encode() + body

    def _listing(self, query: dict[str, str]) -> bytes:
        prefix, most = query.get("prefix", ""), int(query.get("max-keys", _PAGE))
        start = int(query.get("continuation-token") or bisect_left(self._keys, prefix))
        keys = [key for key in self._keys[start : start + most + 1] if key.startswith(prefix)]
        parts = [f"<KeyCount>{len(keys[:most])}</KeyCount><EncodingType>url</EncodingType>"]
        if len(keys) > most:
            token = f"<NextContinuationToken>{start + most}</NextContinuationToken>"
            parts.append(f"<IsTruncated>true</IsTruncated>{token}")
        parts += (
            f"<Contents><Key>{quote(key)}</Key><LastModified>{_DATE}</LastModified>"
            f'<ETag>"1"</ETag><Size>{self._sizes[key]}</Size></Contents>'
            for key in keys[:most]
        )
        return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode()


class Connection(asyncio.Protocol):
    def __init__(self, bucket: Bucket, delay: float) -> None:
        self._bucket, self._delay, self._received = bucket, delay, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._send = cast(asyncio.Transport, transport).write

    def data_received(self, data: bytes) -> None:
        *requests, self._received = (self._received + data).split(b"\r\n\r\n")
        for request in requests:
            reply = self._bucket.reply(request.decode())
            asyncio.get_running_loop().call_later(self._delay, self._send, reply)


async def serve(bucket: Bucket, delay: float, port: int) -> None:
    listen = asyncio.get_running_loop().create_server
    server = await listen(lambda: Connection(bucket, delay), "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(Bucket(Path(sys.argv[1])), float(sys.argv[2]), int(sys.argv[3])))
