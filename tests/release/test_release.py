"""Programs and files from the release keep working. tests/release/record.py made the recordings.

Only public names, commands and documented formats appear here, so nothing in this file needs to
change when the library's insides move. Additions pass, and anything lost or changed fails.
"""

import dataclasses
import io
import json
import os
import pickle
import re
import shutil
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
import safetensors.numpy
import torch
import xxhash
from PIL import Image

import refgame as rg
from refgame import train
from release import scenes, surface
from support.serving import service

RELEASE = scenes.HERE / "863e324"
ROW_BYTES = 3 * scenes.SIDE**2


def recorded(name):
    return json.loads((RELEASE / name).read_bytes())


EXPECTED, HEADS = recorded("expected.json"), recorded("replies.json")


def losses(old, new, place=""):
    """Where `new` differs from `old`, except by further entries in mappings."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{place}/{key} is gone" for key in old if key not in new]
        kept = (key for key in old if key in new)
        return gone + [loss for k in kept for loss in losses(old[k], new[k], f"{place}/{k}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return losses(dict(enumerate(old)), dict(enumerate(new)), place)
    return [] if old == new else [f"{place} was {old!r}, and is {new!r}"]


def assert_pixels_of_the_files(batches, catalog):
    rows = np.stack([np.array(Image.open(scenes.DATA / key)) for key in catalog.keys])
    rows, seen = torch.from_numpy(rows).permute(0, 3, 1, 2), set()
    for sender, _, candidates, info in batches:
        for images, items in (sender, info["sender_index"]), (candidates, info["candidate_index"]):
            assert torch.equal(images, rows[items])
            seen.update(items.flatten().tolist())
    assert len(seen) == scenes.ITEMS


@pytest.fixture
def catalog():
    return rg.Catalog.open(scenes.DATA, cache_dir=None)


# Programs


def test_names_keep_their_signatures(catalog):
    with scenes.make_loader(catalog) as loader:
        old, new = recorded("names.json"), surface.names(loader)
    assert losses(old, new) == []
    assert list(required_keywords(new, old)) == []


def required_keywords(new, old, place=""):
    """A new keyword without a default would break every released call."""
    for name, value in new.items():
        if name not in old:
            if value == "required":
                yield f"{place}/{name}"
        elif isinstance(value, dict):
            yield from required_keywords(value, old[name], f"{place}/{name}")


def test_commands_keep_their_flags(monkeypatch):
    for name in [name for name in os.environ if name.startswith("REFGAME_SERVE_")]:
        monkeypatch.delenv(name)
    old, new = recorded("flags.json"), surface.flags()
    assert losses(old, new) == []
    for command, flags in old.items():
        assert not [f for f in new[command].keys() - flags.keys() if new[command][f]["required"]]


# Saved files


@pytest.mark.parametrize("name", scenes.RULES)
def test_a_state_continues_mid_epoch(catalog, name):
    state = recorded(f"state-{name}.json")
    with scenes.make_loader(catalog, scenes.RULES[name]) as loader:
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        assert losses(EXPECTED["states"][name], scenes.games_of([*loader, *loader])) == []


@pytest.mark.parametrize("name", scenes.FIXED)
def test_fixed_games_read_and_write_as_released(catalog, tmp_path, name):
    path = RELEASE / f"games-{name}.csv"
    games = rg.FixedGames.read(path, catalog)
    with scenes.make_loader(catalog, games) as loader:
        assert losses(EXPECTED["fixed"][name], scenes.games_of(loader)) == []
    games.write(tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("source", ["file", "last", "best", 1])
def test_a_checkpoint_continues_its_run(catalog, tmp_path, source):
    run = train.RunFolder(shutil.copytree(RELEASE / "run", tmp_path / "run"), {"lr": 0.1})
    parts = scenes.training_parts(catalog)
    with parts["loader"]:
        if source == "file":
            assert train.load_checkpoint(RELEASE / "checkpoint.pt", **parts) == {"note": "kept"}
        else:
            values = (
                run.resume(**parts)
                if source == "last"
                else run.load(source, restore_random=True, **parts)
            )
            assert values == {"note": "kept", "step": 1, "score": 0.5}
        followed = scenes.what_follows(parts)
    assert followed["numbers"] == pytest.approx(EXPECTED["checkpoint"]["numbers"], rel=1e-5)
    assert losses(EXPECTED["checkpoint"]["games"], followed["games"]) == []


def test_pickled_options_load_and_work(catalog):
    """Trainers pickle these among their hyperparameters. A pickle names each class's module."""
    old = pickle.loads((RELEASE / "hyperparameters.pickle").read_bytes())
    new = scenes.hyperparameters()
    assert old == new
    for name, options in old.items():
        assert hash(options) == hash(dataclasses.replace(options)) == hash(new[name])
    batches = []
    for options in (old, new):
        players = {"pixels": options["pixels"], "sender_pixels": options["opencv"]}
        with rg.GameLoader(catalog, options["game"], 4, device="cpu", **players) as loader:
            batches.append(loader.batch(0))
    assert torch.equal(batches[0].sender, batches[1].sender)
    assert torch.equal(batches[0].candidates, batches[1].candidates)


# The disk cache. An entry is tied to its data's path and times, so the recorded one is addressed
# anew for a copy of the data, by the formulas of docs/cache.md.


def entry_name(description):
    return f"v1-{xxhash.xxh3_64_hexdigest(description)}"


def stamp(path):
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def identity(key, stamp):
    """The index's key for an image, and the seed of its row's checksum."""
    return divmod(xxhash.xxh3_128_intdigest("\0".join(map(str, [key, *stamp])).encode()), 2**64)


def index_of(rows, keys, stamps):
    entries = b""
    for slot, key in enumerate(keys):
        number, seed = identity(key, stamps[key])
        row = rows[slot * ROW_BYTES : (slot + 1) * ROW_BYTES]
        entries += struct.pack("<QQ", number, xxhash.xxh3_64_intdigest(row, seed))
    return entries


def readdress(extension, root, cache_dir):
    """Copies an entry's description for `root`. Gives its recorded file, new path and old root."""
    (file,) = (RELEASE / "cache").glob(f"*{extension}")
    text = file.with_suffix(".json").read_text()
    assert entry_name(text.encode()) == file.stem
    old_root = json.loads(text)["data"]
    text = text.replace(json.dumps(old_root), json.dumps(str(root)))
    for library, version in scenes.libraries().items():
        text = text.replace(f"{library} {EXPECTED['libraries'][library]}", f"{library} {version}")
    path = cache_dir / f"{entry_name(text.encode())}{extension}"
    path.with_suffix(".json").write_text(text)
    return file, path, old_root


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(scenes.DATA, tmp_path / "data").resolve()


def test_cached_rows_are_served_without_decoding(root, cache_dir):
    file, path, _ = readdress(".rows", root, cache_dir)
    rows, index = file.read_bytes(), file.with_suffix(".index").read_bytes()
    by_number = {identity(key, stamp)[0]: key for key, stamp in EXPECTED["stamps"].items()}
    keys = [by_number[number] for number, _ in struct.iter_unpack("<QQ", index)]
    assert index_of(rows, keys, EXPECTED["stamps"]) == index

    path.write_bytes(rows)
    stamps = {key: stamp(root / key) for key in keys}
    path.with_suffix(".index").write_bytes(index_of(rows, keys, stamps))
    catalog = rg.Catalog.open(root)
    with scenes.make_loader(catalog, rg.Game(3)) as loader:
        assert_pixels_of_the_files(loader, catalog)
        assert loader.stats.decoded == 0


def test_a_cached_scan_opens_to_the_same_catalog(root, cache_dir):
    """Whether by reading it or by scanning again."""
    file, path, old_root = readdress(".scan", root, cache_dir)
    with np.load(file) as archive:
        arrays = dict(archive)
    facts = json.loads(arrays["facts"].tobytes().decode().replace(old_root, str(root)))
    facts["watched"] = {watched: stamp(watched) for watched in facts["watched"]}
    arrays["facts"] = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    with open(path, "wb") as out:
        np.savez(out, **arrays)
    assert scenes.table_of(rg.Catalog.open(root)) == EXPECTED["table"]


# The service

FINGERPRINT = HEADS["dataset.json"]["headers"]["refgame-fingerprint"]


def released_body(name):
    return (RELEASE / "replies" / name).read_bytes()


def etag(body):
    return f'"{xxhash.xxh3_64_hexdigest(body)}"'


def split_safetensors(body):
    end = 8 + int.from_bytes(body[:8], "little")
    return json.loads(body[8:end]), body[end:]


def tensors_in(body):
    header, data = split_safetensors(body)
    metadata = header.pop("__metadata__")
    if "formats" in metadata:
        metadata["formats"] = json.loads(metadata["formats"])
    for entry in header.values():
        entry["bytes"] = data[slice(*entry.pop("data_offsets"))]
    return {"metadata": metadata, "tensors": header}


def operations_in(body):
    """Each route's statuses and parameters, without the wording."""

    def described(parameter):
        schema = parameter["schema"]
        choices = [c for option in schema.get("anyOf", [schema]) for c in option.get("enum", ())]
        facts = {"required": parameter["required"], "default": schema.get("default")}
        return facts | {"choices": dict.fromkeys(choices)}

    return {
        f"{method} {path}": {
            "statuses": dict.fromkeys(operation["responses"]),
            "parameters": {p["name"]: described(p) for p in operation.get("parameters", ())},
        }
        for path, methods in json.loads(body)["paths"].items()
        for method, operation in methods.items()
    }


def metrics_in(body):
    text = body.decode()
    kinds = dict(re.findall(r"^# TYPE (refgame_\w+) (\w+)", text, re.MULTILINE))
    samples = re.findall(r"^(refgame_\w+)\{(.*)\} ", text, re.MULTILINE)
    return kinds, {name: dict.fromkeys(re.findall(r'(\w+)="', labels)) for name, labels in samples}


def sheet_in(body):
    """Without its grey pixels, since captions are in whichever font Pillow has."""
    pixels = np.array(Image.open(io.BytesIO(body)).convert("RGB"))
    pixels[np.ptp(pixels, axis=2) == 0] = 0
    return pixels.shape, xxhash.xxh3_64_hexdigest(pixels.tobytes())


def meaning(name, body):
    """What a program may rely on in a reply."""
    match name:
        case "openapi.json":
            return operations_in(body)
        case "metrics.txt":
            return list(metrics_in(body))
        case "preview.png":
            return sheet_in(body)
        case "page.html":
            return dict.fromkeys(
                re.findall(rb"v1/datasets/toy/preview\.png|Catalog\.connect", body)
            )
        case "unknown.json" | "invalid.json":
            return {key: type(value) for key, value in json.loads(body).items()}
    return json.loads(body) if name.endswith(".json") else tensors_in(body)


@pytest.fixture(scope="module")
def replies():
    with service(*scenes.SERVED) as server:
        server.wait()
        return {name: server.request(*request) for name, request in scenes.REQUESTS.items()}


@pytest.mark.parametrize("name", scenes.REQUESTS)
def test_a_route_replies_as_released(replies, name):
    (status, headers, body), old = replies[name], HEADS[name]
    # Only other libraries excuse another fingerprint: replicas of two releases must agree.
    fingerprint = FINGERPRINT
    if scenes.libraries() != EXPECTED["libraries"]:
        fingerprint = replies["dataset.json"][1]["Refgame-Fingerprint"]
    old_body = released_body(name).replace(FINGERPRINT.encode(), fingerprint.encode())

    assert status == old["status"]
    assert [header for header in old["headers"] if header not in headers] == []
    assert headers.get_content_type() == old["headers"]["content-type"].partition(";")[0]
    if "refgame-fingerprint" in old["headers"]:
        assert headers["Refgame-Fingerprint"] == fingerprint
    if "etag" in old["headers"]:
        assert headers["ETag"] == etag(body)
    assert meaning(name, old_body)
    assert losses(meaning(name, old_body), meaning(name, body)) == []


@pytest.mark.parametrize("name", ["catalog.safetensors", "images.safetensors"])
def test_replies_hold_only_types_that_the_released_client_reads(replies, name):
    tensors = tensors_in(replies[name][2])["tensors"]
    assert {entry["dtype"] for entry in tensors.values()} <= {"I64", "U8"}


def released_rows(items):
    """The recorded reply of all rows, cut to these items."""
    whole = released_body("images.safetensors")
    header, rows = split_safetensors(whole)[0], safetensors.numpy.load(whole)["images"]
    data = b""
    for name, array in (("items", np.array(items, "<i8")), ("images", rows[items])):
        span = [len(data), len(data) + array.nbytes]
        header[name] |= {"shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


class Replay(BaseHTTPRequestHandler):
    """Answers with the recordings. Like the release, it refuses parameters that it doesn't know."""

    def do_GET(self):
        known = {path: name for name, (path, body) in scenes.REQUESTS.items() if body is None}
        self.reply(known.get(self.path, "unknown.json"))

    def do_POST(self):
        url, asked = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"]))
        query, body = set(parse_qsl(url.query)), json.loads(asked)
        if url.path != "/v1/datasets/toy/images":
            self.reply("unknown.json")
        elif query - set(parse_qsl(scenes.ROW_FORMAT)) or body.keys() != {"items"}:
            self.reply("invalid.json")
        else:
            self.reply("images.safetensors", released_rows(body["items"]))

    def reply(self, name, body=None):
        headers = dict(HEADS[name]["headers"])
        if body:
            headers |= {"content-length": len(body), "etag": etag(body)}
        self.send_response(HEADS[name]["status"])
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body or released_body(name))

    def log_message(self, *_):
        pass


def test_the_client_reads_the_released_replies():
    assert released_rows(list(range(scenes.ITEMS))) == released_body("images.safetensors")
    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            # As two replicas, so that the client also compares their descriptions.
            urls = [f"http://127.0.0.1:{server.server_port}"] * 2
            remote = rg.Catalog.connect(urls, "toy", cache_dir=None, retry_for=0)
            assert scenes.table_of(remote) == EXPECTED["table"]
            with scenes.make_loader(remote, rg.Game(3)) as loader:
                assert_pixels_of_the_files(loader, remote)
        finally:
            server.shutdown()
