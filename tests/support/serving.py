"""Real servers on loopback."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import refgame as rg
from support.forked import Forked
from support.helpers import free_port

SERVED = ["--pixels=32", "--pixels=opencv:16", "--pixels=21x35"]
_SERVE = "from refgame_service.main import main\nraise SystemExit(main())"


class Process:
    """A server that can be killed, and started again on its port."""

    def __init__(self, command, port, environment=None):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self._command, self._environment = list(map(str, command)), environment or {}
        self._scratch = Path(tempfile.mkdtemp(prefix="refgame-test-"))
        self.launch()

    def launch(self):
        own = {"REFGAME_CACHE_DIR": str(self._scratch), "TMPDIR": str(self._scratch)}
        with open(self._scratch / "log", "ab") as log:
            self.process = self._start({**os.environ, **own, **self._environment}, log)

    def _start(self, environment, log):
        return subprocess.Popen(self._command, env=environment, stdout=log, stderr=log)

    def wait(self):
        for _ in range(2400):
            assert self.process.poll() is None, self.log
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
            except ConnectionRefusedError:
                time.sleep(0.05)
            else:
                return self
        raise TimeoutError(self.log)

    @property
    def log(self):
        return (self._scratch / "log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def request(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            headers = {"Content-Type": "application/json", **headers}
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()
            shutil.rmtree(self._scratch)


class _ForkedService(Process):
    def _start(self, environment, log):
        return Forked(_SERVE, self._command, environment, log.name)


def service(*arguments, prelude=None, fresh=False, **environment):
    """`prelude` is code that runs in the service's process first.

    It starts as a fork, which saves seconds. A test of how it exits needs a `fresh` interpreter,
    and so do a prelude and workers, which must come before some imports.
    """
    port = free_port()
    flags = ["--device=cpu", f"--port={port}", *arguments]
    if not (fresh or prelude or any(str(flag).startswith("--workers") for flag in arguments)):
        return _ForkedService(flags, port, environment)
    start = ["-c", f"{prelude}\n{_SERVE}"] if prelude else ["-m", "refgame_service"]
    return Process([sys.executable, *start, *flags], port, environment)


def as_batch(body):
    tensors = pytest.importorskip("safetensors.torch").load(body)
    return rg.Batch(*(tensors.pop(name) for name in rg.Batch._fields[:3]), tensors)


def program(name):
    """CI installs these programs, so there a missing one is a failure."""
    if not (path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")
    return path


def tls_variables(folder):
    """A new certificate for 127.0.0.1, as the service's variables."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = [
        program("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=a",
    ]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return {"REFGAME_SERVE_TLS_CERT": str(certificate), "REFGAME_SERVE_TLS_KEY": str(key)}


def eventually(is_true, seconds=30):
    deadline = time.monotonic() + seconds
    while not is_true():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.05)


@contextmanager
def nginx(folder, *replicas, names=None):
    """The project's own configuration, with only its addresses and paths changed.

    It finds the replicas through the name server at the port `names`, or else in a fixed list.
    """
    listed = "".join(f"server 127.0.0.1:{replica.port} max_fails=0;" for replica in replicas)
    port, text = free_port(), (Path(__file__).parents[2] / "docker/nginx.conf").read_text()
    changes = {
        "/tmp/": f"{folder}/",
        "resolver 127.0.0.11": f"upstream listed {{{listed}}} resolver 127.0.0.1:{names or port}",
        "replicas:8000": f"replicas:{replicas[0].port}" if names else "listed",
        "listen 8080": f"listen 127.0.0.1:{port}",
    }
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    (folder / "nginx.conf").write_text(text)
    command = [program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf", "-g", "daemon off;"]
    with Process(command, port) as proxy:
        yield proxy.wait()
