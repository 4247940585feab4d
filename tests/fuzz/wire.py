"""The wire format, and the client's handling of replies. No socket is opened.

An input that starts like HTTP is a whole reply. Any other is a body, sent with its right checksum.
"""

import gzip
import http.client
import io
from contextlib import suppress

import torch

import refgame as rg
from refgame._remote import wire
from refgame._remote.client import Address, Client

_ADDRESS = Address(("http://127.0.0.1:1", "http://127.0.0.1:2"), "toy", None, None, 30, 0)


class _CannedSocket:
    def __init__(self, reply: bytes) -> None:
        self._reply = reply

    def makefile(self, _: str) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(self._reply))

    def gettimeout(self) -> None: ...

    def sendall(self, _: bytes) -> None: ...

    def close(self) -> None: ...


def _client(reply: bytes) -> Client:
    def connect() -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("127.0.0.1", 1)
        connection.sock, connection.auto_open = _CannedSocket(reply), False
        return connection

    client = Client(_ADDRESS)
    for replica in client.replicas:
        replica._connect = connect  # type: ignore[method-assign]
    return client


def _reply(body: bytes, headers: str = "", sent: bytes | None = None, status: int = 200) -> bytes:
    checksum = wire.etag([memoryview(body)])
    head = f"HTTP/1.1 {status} x\r\n{wire.CHECKSUM_HEADER}: {checksum}\r\n{headers}\r\n"
    return head.encode() + (body if sent is None else sent)


def _with_header(text: str, data: bytes = b"") -> bytes:
    return len(text).to_bytes(8, "little") + text.encode() + data


def _with_shape(shape: str, size: int = 0) -> bytes:
    return _with_header(f'{{"a":{{"dtype":"U8","shape":{shape},"data_offsets":[0,{size}]}}}}')


_ROWS = torch.arange(6, dtype=torch.uint8).view(2, 3)
_BODY = b"".join(wire.encode({"items": torch.tensor([4, 5]), "images": _ROWS}, {"k": "v"}))
_CHUNKED, _GZIP = "Transfer-Encoding: chunked\r\n", "Content-Encoding: gzip\r\n"
_DATES = "Date: Thu, 01 Jan 2015 00:00:00 GMT\r\nRetry-After: Thu, 01 Jan 2015 00:00:09 GMT\r\n"
SEEDS = [
    _BODY,
    _with_header("[" * 3000),
    _with_shape('["text",9999999999]'),
    _with_shape("[0,4611686018427387904,4611686018427387904]"),
    _with_shape("[0,99999999999999999999]"),
    _with_shape("[-1,-1]", 1),
    _reply(_BODY, f"Content-Length: {len(_BODY)}\r\n"),
    _reply(_with_shape(f"[{2**62},4]", 2**64), f"Content-Length: {2**64 + 88}\r\n"),
    _reply(_BODY, _CHUNKED, b"%x\r\n%s\r\n0\r\n\r\n" % (len(_BODY), _BODY)),
    _reply(_BODY, _CHUNKED, b"-5\r\n" + _BODY),
    _reply(_BODY, _GZIP, gzip.compress(_BODY, mtime=0)),
    _reply(_BODY, _GZIP + _CHUNKED, b"-1\r\n" + gzip.compress(_BODY, mtime=0)),
    _reply(b'{"row_formats": [{"size": "8x8"}]}'),
    _reply(b'{"detail": "cannot read it", "item": 4}', status=424),
    _reply(b'{"detail": "busy"}', _DATES, status=503),
    _reply(b"", "Retry-After: 1\r\n", status=429),
]


def one_input(data: bytes) -> None:
    replies = [data]
    if not data.startswith(b"HTTP/"):
        replies = [_reply(data), _reply(data, f"Content-Length: {len(data)}\r\n")]
    for reply in replies:
        for into in ({}, {"images": torch.empty_like(_ROWS)}):
            with suppress(rg.ServiceError):
                tensors, metadata = _client(reply).fetch("/images", {"items": [4, 5]}, into)
                assert all(tensors[name] is into[name] for name in into)
                assert all(isinstance(value, str) for value in metadata.values())
        with suppress(rg.ServiceError):
            _client(reply).require_agreement()
