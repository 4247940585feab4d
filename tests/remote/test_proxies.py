"""Replies as proxies and slow links deliver them, and the addresses that lead there."""

import gzip
import http.server
import socket
import threading
import time
from contextlib import suppress
from email.utils import formatdate

import pytest

import refgame as rg
from refgame._remote.replica import Response
from support.clients import UNCACHED, make
from support.helpers import assert_same_batches


@pytest.fixture(scope="module")
def running_proxy(server):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = server.request(self.path, sent or None)
            headers = {name.lower(): value for name, value in headers.items()}
            for change in proxy.changes:
                body = change(headers, body)
            proxy.clients.add(self.client_address)
            self.close_connection = not {"content-length", "transfer-encoding"} & headers.keys()
            head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            with suppress(ConnectionError):
                self.wfile.write(f"HTTP/1.1 {status} OK\r\n{head}\r\n".encode())
                self.wfile.writelines([body] if isinstance(body, bytes) else body)

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.url = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def proxy(running_proxy):
    """Passes each reply of the real service through its `changes`."""
    running_proxy.changes, running_proxy.clients = [], set()
    return running_proxy


def connect(proxy, name="toy", **options):
    return rg.Catalog.connect(proxy.url, name, retry_for=0, **UNCACHED, **options)


def unannounced(headers, body):
    del headers["content-length"]
    return body


def chunked(headers, body):
    headers["transfer-encoding"] = "chunked"
    chunks = [body[at : at + 999] for at in range(0, len(body), 999)]
    return unannounced(headers, b"".join(b"%x\r\n%s\r\n" % (len(c), c) for c in [*chunks, b""]))


def compressed(headers, body):
    body = gzip.compress(body, 1)
    headers |= {"content-encoding": "gzip", "content-length": len(body)}
    return body


def with_a_changed_etag(headers, body):
    headers["etag"] = f'W/{headers["etag"][:-1]}-gzip"'
    return body


def without_etag(headers, body):
    del headers["etag"]
    return body


@pytest.mark.parametrize(
    "changes",
    [
        [chunked],
        [unannounced],
        [compressed],
        [without_etag],
        [with_a_changed_etag, compressed, chunked],
    ],
    ids=lambda changes: "+".join(change.__name__ for change in changes),
)
def test_what_proxies_may_change_does_no_harm(proxy, catalog, changes):
    proxy.changes = changes
    assert_same_batches(make(connect(proxy)), make(catalog))


@pytest.mark.parametrize("changes", [[], [chunked], [compressed], [compressed, chunked]])
def test_the_connection_is_used_again(proxy, changes):
    proxy.changes = changes
    client = connect(proxy)._opened.source.client
    client.fetch("/catalog")
    assert len(proxy.clients) == 1


@pytest.mark.parametrize("framing", [[chunked], [unannounced], [compressed, chunked]])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _, body: body[:-1], "cut short"),
        (lambda _, body: body + b"x", "goes on after"),
        (lambda _, body: body[:-1] + b"x", "checksum"),
    ],
)
def test_damage_is_still_seen(proxy, framing, damage, message):
    proxy.changes = [damage, *framing]
    with pytest.raises(rg.ServiceError, match=message):
        connect(proxy)


def test_refusals_are_read_and_an_unknown_encoding_is_named(proxy):
    proxy.changes = [compressed, chunked]
    with pytest.raises(rg.ServiceError, match="404, no data set has this name"):
        connect(proxy, "other")
    proxy.changes = [lambda headers, body: headers.update({"content-encoding": "br"}) or body]
    with pytest.raises(rg.ServiceError, match=r"^http.* answered in the encoding 'br'"):
        connect(proxy)


def test_a_service_without_the_checksum_header_is_refused_at_once(proxy):
    replies = []

    def without_checksum(headers, body):
        replies.append(headers.pop("refgame-checksum"))
        return body

    proxy.changes = [without_checksum]
    with pytest.raises(rg.ServiceError, match=r"is too old.*upgrade its refgame to 0\.2"):
        rg.Catalog.connect(proxy.url, "toy", **UNCACHED)
    assert len(replies) == 1


def paced(size):
    def pieces(_, body):
        for at in range(0, len(body), size):
            time.sleep(0.1)
            yield body[at : at + size]

    return pieces


def test_a_slow_reply_is_waited_for_but_not_one_that_trickles(proxy):
    client = connect(proxy, timeout=1)._opened.source.client
    proxy.changes = [paced(100_000)]
    assert len(client.fetch("/images", {"items": [0] * 500})[0]["images"]) == 500
    proxy.changes = [paced(1)]
    with pytest.raises(rg.ServiceError, match="only trickles"):
        client.fetch("/catalog")


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ("7", 7),
        ("Thu, 01 Jan 2015 00:00:09 GMT", 9),
        ("Thursday, 01-Jan-15 00:00:09 GMT", 9),
        ("Thu Jan  1 00:00:09 2015", 9),
        ("Wed, 31 Dec 2014 00:00:00 GMT", 0),
        ("Fri, 01 Jan 2100 00:00:00 GMT", 300),
        ("9" * 400, 300),
        ("Fri, 01 Jan 99999 00:00:00 GMT", 0),
        ("soon", 0),
    ],
)
def test_retry_after_goes_by_the_senders_clock(asked, seconds):
    ours, theirs = socket.socketpair()
    with ours, theirs, Response(ours) as response:
        date = formatdate(1420070400, usegmt=True)
        theirs.sendall(f"HTTP/1.1 503 x\r\nDate: {date}\r\nRetry-After: {asked}\r\n\r\n".encode())
        response.begin()
        assert response.retry_after() == seconds


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("http://[::1]", ("::1", 80)),
        ("https://[::1]/under", ("::1", 443)),
        ("http://[::1]:81", ("::1", 81)),
        ("http://[::ffff:127.0.0.1]", ("::ffff:127.0.0.1", 80)),
    ],
)
def test_an_ipv6_url_needs_no_port(monkeypatch, url, address):
    def refuse(asked, *_):
        raise ConnectionRefusedError(f"asked for {asked}")

    monkeypatch.setattr(socket, "create_connection", refuse)
    with pytest.raises(rg.ServiceError) as caught:
        rg.Catalog.connect(url, "toy", retry_for=0)
    assert f"asked for {address}" in str(caught.value)


@pytest.mark.parametrize("url", ["http://::1", "http://[::1", "http://a..invalid"])
def test_a_malformed_host_is_named(monkeypatch, url):
    monkeypatch.setattr(socket, "create_connection", None)
    with pytest.raises(rg.OptionError, match="is not a URL"):
        rg.Catalog.connect(url, "toy")
