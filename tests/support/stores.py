"""Stand-ins on loopback for the parts of the Hub's and Cloud Storage's APIs that clients read."""

import gzip
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

PAGE = 4
SECRET = "dummy-secret-9d41"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        store, url = self.server.store, urlsplit(self.path)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        kind = "download" if store.download in path else "question"
        store.requests.append((kind, path))
        store.last = self.headers
        if status := store.trouble(kind, query):
            body, headers = {"error": store.error(status)}, {}
        else:
            status, body, headers = store.answer(path, query)
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
        elif wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            status, body = 206, body[int(wanted[1]) : int(wanted[2]) + 1]
        store.bytes_sent += len(body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class Store:
    """Notes each request. `trouble(kind, query)` may give a status to fail it with."""

    def __init__(self):
        self.files, self.requests, self.bytes_sent = {}, [], 0
        self.trouble = lambda kind, query: None

    def count(self, kind):
        return sum(found == kind for found, _ in self.requests)

    @contextmanager
    def serving(self):
        with Server(("127.0.0.1", 0), Handler) as server:
            server.store, self.endpoint = self, f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            yield self
            server.shutdown()


def digest(data):
    return hashlib.sha1(data).hexdigest()


class Hub(Store):
    """The data set `org/pets`. Every branch is at the last commit."""

    download = "/resolve/"

    def __init__(self):
        super().__init__()
        self.commits = {}

    def put(self, files):
        self.files = self.files | files
        self.head = digest(repr(self.files).encode())
        self.commits[self.head] = self.files
        self.requests.clear()
        return "hf://datasets/org/pets/"

    def error(self, status):
        return SECRET

    def answer(self, path, query):
        if re.fullmatch("/api/datasets/org/pets(/revision/.+)?", path):
            return 200, {"id": "org/pets", "sha": self.head}, {}
        asked = re.fullmatch("(?:/api)?/datasets/org/pets/(tree|resolve)/([^/]+)/?(.*)", path)
        if not asked:  # The Hub does not tell a missing repository from a private one.
            return 401, {}, {"X-Error-Code": "RepoNotFound"}
        files, name = self.commits.get(asked[2], self.files), asked[3]
        if asked[1] == "resolve" and name in files:
            return 200, files[name], {}
        entries = self._tree(files, name, query.get("recursive", "").lower() == "true")
        if not entries:
            return 404, {}, {"X-Error-Code": "EntryNotFound"}
        start = int(query.get("cursor", 0))
        rest = f"recursive={query['recursive']}&cursor={start + PAGE}"
        following = f"{self.endpoint}{quote(path)}?{rest}"
        links = {"Link": f'<{following}>; rel="next"'} if entries[start + PAGE :] else {}
        return 200, entries[start : start + PAGE], links

    def _tree(self, files, folder, is_recursive):
        start, entries = f"{folder}/".lstrip("/"), {}
        for name, data in files.items():
            if name.startswith(start):
                entries[name] = {"type": "file", "oid": digest(data), "size": len(data)}
                for slash in re.compile("/").finditer(name, len(start)):
                    entries[name[: slash.start()]] = {"type": "directory", "oid": "0"}
        names = [name for name in entries if is_recursive or "/" not in name[len(start) :]]
        return [entries[name] | {"path": name} for name in sorted(names)]


class CloudStorage(Store):
    """The bucket `b`, which keeps no old versions."""

    download = "/download/"

    def __init__(self):
        super().__init__()
        self.gzipped, self.metageneration = set(), 1

    def put(self, files, gzipped=False):
        for name, data in files.items():
            self.files[f"data/{name}"] = gzip.compress(data) if gzipped else data
            if gzipped:
                self.gzipped.add(f"data/{name}")
        self.requests.clear()
        return "gs://b/data/"

    def error(self, status):
        return {"code": status, "message": SECRET}

    def answer(self, path, query):
        name = path.partition("/b/b/o/")[2]
        if name in self.files:
            item = self._item(name)
            if self.download not in path:
                return 200, item, {}
            if query.get("generation", item["generation"]) == item["generation"]:
                headers = {"Content-Encoding": "gzip"} if name in self.gzipped else {}
                return 200, self.files[name], headers
        if path.rstrip("/").endswith("/b/b/o"):
            return 200, self._listing(query), {}
        if path.endswith("/b/b"):
            return 200, {"kind": "storage#bucket", "name": "b"}, {}
        return 404, {"error": self.error(404)}, {}

    def _item(self, name):
        data = self.files[name]
        generation = str(int(digest(data)[:12], 16))
        item = {"name": name, "bucket": "b", "size": str(len(data)), "generation": generation}
        item["etag"] = f"{generation}/{self.metageneration}"
        return item | ({"contentEncoding": "gzip"} if name in self.gzipped else {})

    def _listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(name for name in self.files if name.startswith(prefix)):
            first, slash, _ = name[len(prefix) :].partition("/")
            if slash and query.get("delimiter"):
                folders.add(f"{prefix}{first}/")
            else:
                items.append(self._item(name))
        start = int(query.get("pageToken", 0))
        page = {"items": items[start : start + PAGE], "prefixes": sorted(folders)}
        if items[start + PAGE :]:
            page["nextPageToken"] = str(start + PAGE)
        return page | {"kind": "storage#objects"}
