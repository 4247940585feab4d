import base64
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlencode

import pytest
import safetensors.torch
import torch
import xxhash

import refgame as rg
from refgame._remote import wire
from refgame_service.settings import read_settings
from support.helpers import assert_same_batches, write_images
from support.serving import as_batch, program, service, tls_variables

TOY = "/v1/datasets/toy"
BYTES = rg.Pixels(32, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("rules", "options", "query", "pixels"),
    [
        ({}, {}, {}, BYTES),
        ({"distractors": "batch"}, {"seed": 2**64 - 1}, {}, BYTES),
        ({"distractors": "batch", "shuffle": False}, {"games": 17}, {}, BYTES),
        (
            {"candidates": 3, "match": "class", "distractors": "any", "draw": "class"},
            {"rank": 2, "world_size": 3, "games": 50},
            {"size": 16, "dtype": "float32"},
            rg.Pixels.opencv(16),
        ),
        (
            {},
            {},
            {"size": "21x35", "dtype": "bfloat16", "color": "bgr", "mean": [0, 0.5, 1], "std": 2},
            rg.Pixels((21, 35), dtype=torch.bfloat16, color="bgr", mean=(0, 0.5, 1), std=2),
        ),
    ],
)
def test_the_batch_route_equals_a_local_loader(server, catalog, rules, options, query, pixels):
    loader = rg.GameLoader(catalog, rg.Game(**rules), 8, pixels=pixels, device="cpu", **options)
    text = urlencode({"batch_size": 8, "epoch": 3, **rules, **options, **query}, doseq=True)
    for step in range(len(loader)):
        status, headers, body = server.request(f"{TOY}/batches/{step}?{text}")
        assert (status, headers["ETag"]) == (200, f'"{xxhash.xxh3_64_hexdigest(body)}"')
        assert_same_batches([as_batch(body)], [loader.batch(step, epoch=3)])


def test_start_skips_games_and_a_known_etag_skips_the_body(server):
    _, headers, body = server.request(f"{TOY}/batches/1?batch_size=8")
    resumed = server.request(f"{TOY}/batches/0?batch_size=8&start=8")[2]
    assert_same_batches([as_batch(resumed)], [as_batch(body)])
    again = server.request(f"{TOY}/batches/1?batch_size=8", **{"If-None-Match": headers["ETag"]})
    assert (again[0], again[2]) == (304, b"")


def test_the_wire_bytes_are_pinned():
    tensors = {"b": torch.tensor([[1, 2]], dtype=torch.uint8), "a": torch.tensor([3])}
    header = (
        b'{"__metadata__":{"k":"v"},"a":{"dtype":"I64","shape":[1],"data_offsets":[0,8]},'
        b'"b":{"dtype":"U8","shape":[1,2],"data_offsets":[8,10]}}  '
    )
    expected = len(header).to_bytes(8, "little") + header + b"\3\0\0\0\0\0\0\0\1\2"
    assert b"".join(wire.encode(tensors, {"k": "v"})) == expected


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3, 4)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "bfloat16", "float64"])
def test_the_wire_carries_any_shape_and_type_as_safetensors_does(shape, dtype):
    sent = (torch.rand(shape, generator=torch.manual_seed(0)) * 100).to(getattr(torch, dtype))
    body = io.BytesIO(b"".join(pieces := wire.encode({"rows": sent}, {})))
    ours, _ = wire.decode(body.readinto, len(body.getvalue()), wire.etag(pieces), {})
    for got in (ours["rows"], safetensors.torch.load(body.getvalue())["rows"]):
        assert (got.dtype, got.shape, got.tolist()) == (sent.dtype, shape, sent.tolist())


def test_data_sets_are_described(server):
    (listed,) = json.loads(server.request("/v1/datasets")[2])
    assert listed == json.loads(server.request(TOY)[2])
    assert (listed["photos"], listed["sketches"], len(listed["classes"])) == (30, 30, 6)
    assert [served["size"] for served in listed["row_formats"]] == ["32x32", "16x16", "21x35"]
    assert server.request(f"{TOY}/preview.png")[2].startswith(b"\x89PNG")
    assert b'refgame_requests_total{route="describe",status="200"}' in server.request("/metrics")[2]
    assert f'"GET {TOY} HTTP/1.1" 200' in server.log


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/datasets/other", None, 404, "only 'toy'"),
        (f"{TOY}/batches/0?size=64", None, 422, "only 32x32,resample=antialias"),
        (f"{TOY}/batches/1", None, 422, "the epoch has 1 steps"),
        (f"{TOY}/batches/0?candidate=3", None, 422, "query.candidate: Extra inputs"),
        (f"{TOY}/batches/0?candidates=7", None, 422, "need 7 classes"),
        (f"{TOY}/batches/0?distractors=batch&batch_size=1", None, 422, "only the right candidate"),
        (f"{TOY}/batches/0?mean=1", None, 422, "uint8 output is always"),
        (f"{TOY}/batches/0?rank=1", None, 422, "rank must be"),
        (f"{TOY}/batches/0?split=val", None, 422, "it has none"),
        (f"{TOY}/batches/0?batch_size=2000", None, 422, "the limit is 20,000,000"),
        (f"{TOY}/images", '{"items": [60]}', 422, "from 0 to 59"),
        (f"{TOY}/images", '{"items": [-1]}', 422, "greater than or equal to 0"),
        (f"{TOY}/images", '{"items": [NaN]}', 422, "body.items.0"),
        pytest.param(f"{TOY}/images", " " * 1_000_001, 413, "at most 1,000,000", id="long"),
        pytest.param(f"{TOY}/images", [b" " * 500_001] * 2, 413, "at most 1,000,000", id="chunked"),
    ],
)
def test_bad_requests_are_told_why(server, path, body, status, message):
    answer, _, text = server.request(path, body)
    assert (answer, message in json.loads(text)["detail"]) == (status, True), text


@pytest.mark.skipif(not find_spec("schemathesis"), reason="needs schemathesis")
def test_schemathesis_finds_no_server_error(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    flags = ["--checks", checks, "--max-examples=60", "--seed=1", "--no-color"]
    done = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    root = tmp_path_factory.mktemp("guarded")
    names = ["<img src=x id=injected>", "b\r\nInjected: 1", "c", "é"]
    write_images(root, [f"{name}/{n}.png" for name in names for n in range(3)])
    (root / "c/1.png").write_bytes(b"")
    limits = ["--max-in-flight=40MB", "--max-response=40MB", "--stall-timeout=3"]
    with service(f"toy={root}", *limits, REFGAME_TOKEN="sesame") as running:
        running.root = root
        yield running.wait()


BEARER = {"Authorization": "Bearer sesame"}


def test_the_token_guards_all_but_the_health_routes(guarded):
    basic = {"Authorization": "Basic " + base64.b64encode(b"anyone:sesame").decode()}
    for path in ("/", "/metrics", "/openapi.json", TOY, f"{TOY}/catalog"):
        for wrong in ("", "Bearer sesam", "Bearer é", "Basic ?", "sesame"):
            assert guarded.request(path, Authorization=wrong)[0] == 401
        assert guarded.request(path, **BEARER)[0] == guarded.request(path, **basic)[0] == 200
    assert guarded.request("/healthz")[0] == guarded.request("/readyz")[0] == 200
    assert "sesame" not in guarded.log
    with pytest.raises(rg.ServiceError, match="401, the token is missing or wrong"):
        rg.Catalog.connect(guarded.url, "toy")


def test_a_bad_image_is_named_without_its_folder(guarded):
    status, _, body = guarded.request(f"{TOY}/images", '{"items": [0, 7]}', **BEARER)
    detail = "cannot read the image c/1.png: the file is empty"
    assert (status, json.loads(body)) == (424, {"detail": detail, "item": 7})
    catalog = rg.Catalog.connect(guarded.url, "toy", token="sesame", classes=["c", "é"])
    loader, failed = rg.GameLoader(catalog, rg.Game(distractors="batch"), 2), 0
    batches = iter(loader)
    for _ in range(len(loader)):
        try:
            next(batches)
        except rg.ImageError as error:
            failed += detail in str(error)
    assert (failed, loader.stats.batches) == (1, 2)


def test_a_stalled_client_causes_503_until_it_is_dropped(guarded):
    body = json.dumps({"items": [0] * 700})
    head = f"POST {TOY}/images HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer sesame\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", guarded.port)) as stalled:
        stalled.sendall((head + body).encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        status, headers, _ = guarded.request(f"{TOY}/images", body, **BEARER)
        assert (status, headers["Retry-After"], guarded.request("/healthz")[0]) == (503, "1", 200)
        for _ in range(300):
            if (status := guarded.request(f"{TOY}/images", body, **BEARER)[0]) != 503:
                break
            time.sleep(0.1)
        assert status == 200


def test_the_page_shows_names_as_text_in_chromium(guarded, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += [f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    url = guarded.url.replace("//", "//anyone:sesame@")
    command = [program("chromium"), *flags, "--dump-dom", url]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "4 classes: &lt;img src=x id=injected&gt;" in page
    assert page.count("<img") == 1
    assert f"rg.Catalog.connect('{guarded.url}', 'toy')" in page
    assert f"GET {TOY}/preview.png" in guarded.log


def test_tls_workers_and_a_graceful_stop(paired_root, catalog, server, tmp_path):
    tls = tls_variables(tmp_path)
    certificate = tls["REFGAME_SERVE_TLS_CERT"]
    with service(f"toy={paired_root}", "--workers=2", **tls) as running:
        url = running.wait().url.replace("http", "https")
        with pytest.raises(rg.ServiceError, match="Pass its ca_file"):
            rg.Catalog.connect(url, "toy")
        mixed = rg.Catalog.connect([url, server.url], "toy", memory=0, cache_dir=None)
        assert len(list(rg.GameLoader(mixed, rg.Game(), 8, pixels=rg.Pixels(32)))) == 4
        remote = rg.Catalog.connect(url, "toy", ca_file=certificate)
        assert_same_batches(
            *(rg.GameLoader(c, rg.Game(), 8, device="cpu") for c in (remote, catalog))
        )
        check = [sys.executable, Path(__file__).parents[2] / "docker/healthcheck.py"]
        subprocess.run(check, env=tls | {"REFGAME_SERVE_PORT": str(running.port)}, check=True)
        del remote
    assert running.process.returncode == 0


def test_sigterm_lets_a_running_reply_finish(paired_root):
    with service(f"toy={paired_root}", fresh=True) as running:
        with socket.create_connection(("127.0.0.1", running.wait().port)) as client:
            client.sendall(
                f"GET {TOY}/batches/0?games=256&batch_size=256 HTTP/1.1\r\nHost: x\r\n\r\n".encode()
            )
            reply = client.recv(12)
            running.process.terminate()
            time.sleep(0.5)
            reply += b"".join(iter(lambda: client.recv(1 << 20), b""))
        assert len(as_batch(reply.partition(b"\r\n\r\n")[2]).target) == 256
        assert running.process.wait(60) == 0


def test_a_file_that_changes_under_the_service_is_not_served(paired_root, tmp_path):
    root = shutil.copytree(paired_root, tmp_path / "data")
    with service(f"toy={root}") as running:
        running.wait()
        shutil.copy(root / "class1/n_0_img.jpg", root / "class0/n_0_img.jpg")
        status, _, body = running.request(f"{TOY}/images", '{"items": [0]}')
        assert (status, b"changed since the service started" in body) == (424, True)
        shutil.rmtree(root)
        assert (running.request("/readyz")[0], running.request("/healthz")[0]) == (503, 200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "0.0.0.0"], "set REFGAME_TOKEN, or pass --allow-unauthenticated"),
        (["--host", ""], "anyone on the network"),
        (["data/images"], "a data set is NAME=PATH"),
        (["a=x", "a=y"], "two data sets are called 'a'"),
        (["--pixels", "big"], "pixels are written as"),
        (["--tls-cert", "x"], "go together"),
        (["--tls-cert", "x.pem", "--tls-key", "y.pem"], "--tls-cert x.pem with --tls-key y.pem"),
        (["--max-response", "1TB"], "must not be above --max-in-flight"),
    ],
)
def test_bad_flags_are_refused(arguments, message):
    with pytest.raises(rg.OptionError, match=message):
        read_settings(arguments)


def test_variables_stand_in_for_flags(monkeypatch):
    assert read_settings([]).host == "127.0.0.1"
    values = {"DATASETS": "a=x b=y", "PIXELS": "64 opencv:8", "HOST": "::", "PORT": "9"}
    for name, value in (values | {"ALLOW_UNAUTHENTICATED": "1"}).items():
        monkeypatch.setenv(f"REFGAME_SERVE_{name}", value)
    settings = read_settings(["--port=7"])
    assert (settings.datasets, settings.pixels) == ({"a": "x", "b": "y"}, ["64", "opencv:8"])
    assert (settings.host, settings.port) == ("::", 7)
