"""The files in `docker/`, against nginx and against each other."""

import http.server
import re
import socketserver
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from refgame._cli.main import main
from refgame._options import byte_count
from refgame._runtime.threads import in_parallel
from refgame_service.settings import read_settings
from support.helpers import free_port
from support.serving import eventually, nginx

DOCKER = Path(__file__).parents[2] / "docker"


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Replica(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(self.server.status)
        self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(f"{self.server.server_address[0]} {self.path}".encode())

    def log_message(self, *_):
        pass


class NameServer(socketserver.BaseRequestHandler):
    """Answers any DNS question with the server's `addresses`."""

    def handle(self):
        (query, sender), addresses = self.request, self.server.addresses
        reply = query[:2] + struct.pack(">5H", 0x8180, 1, len(addresses), 0, 0) + query[12:]
        for address in addresses:
            reply += struct.pack(">3HIH", 0xC00C, 1, 1, 600, 4) + bytes(
                map(int, address.split("."))
            )
        sender.sendto(reply, self.client_address)


@pytest.fixture
def cluster(tmp_path):
    if sys.platform != "linux":
        pytest.skip("needs several loopback addresses")
    port, replicas = free_port(), {}
    with ExitStack() as stack:
        for address in ("127.0.0.1", "127.0.0.2", "127.0.0.3"):
            replica = http.server.ThreadingHTTPServer((address, port), Replica)
            replicas[address], replica.status = stack.enter_context(running(replica)), 200
        names = stack.enter_context(running(socketserver.UDPServer(("127.0.0.1", 0), NameServer)))
        names.addresses = ["127.0.0.1", "127.0.0.2"]
        with nginx(tmp_path, SimpleNamespace(port=port), names=names.server_address[1]) as proxy:
            yield proxy, list(replicas.values()), names


def answers(proxy):
    return {(s, b.decode()) for s, _, b in (proxy.request("/a%2Fb?c=d", "{}") for _ in range(40))}


def test_nginx_passes_over_a_busy_replica(cluster):
    proxy, (first, second, _), _ = cluster
    assert answers(proxy) == {(200, "127.0.0.1 /a%2Fb?c=d"), (200, "127.0.0.2 /a%2Fb?c=d")}
    first.status = 503
    assert answers(proxy) == {(200, "127.0.0.2 /a%2Fb?c=d")}
    second.status = 503
    status, headers, _ = proxy.request("/", "{}")
    assert (status, headers["Retry-After"]) == (503, "1")


def test_nginx_follows_a_replica_to_its_new_address(cluster):
    proxy, _, names = cluster
    assert proxy.request("/", "{}")[0] == 200
    names.addresses = ["127.0.0.3"]
    eventually(lambda: answers(proxy) == {(200, "127.0.0.3 /a%2Fb?c=d")})


def manifests(name):
    """The first of each kind."""
    listed = list(yaml.safe_load_all((DOCKER / name).read_text()))
    return {one["kind"]: one for one in reversed(listed)}


def container_of(workload):
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    return container, {entry["name"]: entry.get("value") for entry in container["env"]}


def test_each_replica_has_an_address_of_its_own():
    found = manifests("kubernetes.yaml")
    assert found["StatefulSet"]["spec"]["serviceName"] == found["Service"]["metadata"]["name"]
    assert found["Service"]["spec"]["clusterIP"] == "None"
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    ports = [service["ports"][0].partition(":")[0] for service in services.values()]
    assert len(set(ports)) == len(services)


def test_each_cache_fits_its_volume():
    replicas = manifests("kubernetes.yaml")["StatefulSet"]
    building = manifests("kubernetes-cache.yaml")
    for workload, claim in [
        (replicas, replicas["spec"]["volumeClaimTemplates"][0]),
        (building["Job"], building["PersistentVolumeClaim"]),
    ]:
        limit = byte_count("limit", container_of(workload)[1]["REFGAME_CACHE_LIMIT"])
        volume = byte_count("volume", claim["spec"]["resources"]["requests"]["storage"] + "B")
        assert 0.9 * volume < limit < volume


def test_the_jobs_pods_begin_at_different_images(paired_root, monkeypatch):
    job = manifests("kubernetes-cache.yaml")["Job"]
    container, variables = container_of(job)
    pods = job["spec"]["completions"]
    arguments = [str(paired_root) if word == "/data" else word for word in container["args"]]
    firsts = []

    def noting_the_first(work, records, threads):
        firsts.append(records[0])
        return in_parallel(work, records, threads)

    monkeypatch.setattr("refgame._cli.cache.in_parallel", noting_the_first)
    monkeypatch.setenv("WORLD_SIZE", variables["WORLD_SIZE"])
    for index in range(pods):
        monkeypatch.setenv("RANK", str(index))
        assert main(arguments) == 0
    assert firsts == [60 * index // pods for index in range(pods)]


def test_the_files_agree_with_each_other_and_with_the_service():
    pod = manifests("kubernetes.yaml")["StatefulSet"]["spec"]["template"]["spec"]
    (container,), to_stop = pod["containers"], read_settings([]).stop_timeout + 3
    start = container["startupProbe"]
    for image in DOCKER.glob("Dockerfile.*"):
        minutes = int(re.search(r"--start-period=(\d+)m", image.read_text())[1])
        assert 60 * minutes == start["periodSeconds"] * start["failureThreshold"]
    assert all(container[key]["timeoutSeconds"] > 2 for key in container if "Probe" in key)
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + to_stop
    name = re.search(r"set \$replicas (\w+):8000", (DOCKER / "nginx.conf").read_text())[1]
    replica = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]["replica-2"]
    assert replica["networks"]["default"]["aliases"] == [name]
    assert int(replica["stop_grace_period"].removesuffix("s")) > to_stop


def test_a_kubernetes_service_link_is_no_port(monkeypatch):
    monkeypatch.setenv("REFGAME_SERVE_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("REFGAME_SERVE_SERVICE_HOST", "127.0.0.1")
    assert (read_settings([]).port, read_settings(["--port=7"]).port) == (8000, 7)


def test_the_health_check_follows_the_services_variables(server):
    def check(port):
        variables = {"REFGAME_SERVE_HOST": "0.0.0.0", "REFGAME_SERVE_PORT": str(port)}
        command = [sys.executable, DOCKER / "healthcheck.py"]
        return subprocess.run(command, env=variables, capture_output=True).returncode

    assert (check(server.port), check(free_port())) == (0, 1)
