"""The next batch is built early, at no cost to the bound on memory or to any reply."""

import json
import re
import shutil

import pytest
import torch

import refgame as rg
from support.helpers import assert_same_batches
from support.serving import as_batch, eventually, service

TOY = "/v1/datasets/toy"
# Smaller replies count as this much.
RESERVED = 1 << 19


@pytest.fixture(scope="module")
def tight(paired_root, tmp_path_factory):
    root = shutil.copytree(paired_root, tmp_path_factory.mktemp("ahead") / "data")
    limits = ["--max-in-flight=2200kB", "--max-response=2200kB", "--stall-timeout=2"]
    with service(f"toy={root}", f"cold={root}", "--pixels=32", "--cache-dir=none", *limits) as one:
        one.root = root
        yield one.wait()


def in_flight(server):
    return float(re.search(rb"\nrefgame_bytes_in_flight (.*)", server.request("/metrics")[2])[1])


def test_each_request_gets_its_own_batch_in_any_order(tight, catalog):
    pixels = rg.Pixels(32, dtype=torch.uint8)
    loaders = [
        rg.GameLoader(catalog, rg.Game(), 2, seed=seed, games=39, pixels=pixels, device="cpu")
        for seed in range(2)
    ]
    in_order = [(seed, step) for step in range(20) for seed in range(2)]
    for seed, step in [*in_order, *((0, step) for step in (0, 1, 1, 2, 4, 5, 2)), (1, 3)]:
        body = tight.request(f"{TOY}/batches/{step}?batch_size=2&games=39&seed={seed}")[2]
        assert_same_batches([as_batch(body)], [loaders[seed].batch(step)])
    assert tight.request(f"{TOY}/batches/20?batch_size=2&games=39")[0] == 422
    eventually(lambda: in_flight(tight) == 0)


def test_an_expected_batch_is_counted_gives_way_and_expires(tight):
    def walk():
        for step in range(2):
            assert tight.request(f"{TOY}/batches/{step}?batch_size=3")[0] == 200
        eventually(lambda: in_flight(tight) == RESERVED)

    walk()
    assert tight.request(f"{TOY}/images", json.dumps({"items": [0] * 700}))[0] == 200
    eventually(lambda: in_flight(tight) == 0)
    walk()
    eventually(lambda: in_flight(tight) == 0)


def test_a_bad_image_fails_only_its_own_step(tight, catalog):
    loader = rg.GameLoader(catalog, rg.Game(), 1, device="cpu")
    sketch = int(loader.batch(2).info["sender_index"])
    (tight.root / catalog.keys[sketch]).write_bytes(b"")
    replies = [tight.request(f"/v1/datasets/cold/batches/{n}?batch_size=1") for n in range(4)]
    assert [status for status, _, _ in replies] == [200, 200, 424, 200]
    assert json.loads(replies[2][2])["item"] == sketch
    assert "Traceback" not in tight.log


def test_both_players_rows_come_in_one_request(tight):
    remote = rg.Catalog.connect(tight.url, "toy", memory=0, cache_dir=None)
    before = tight.log.count("POST")
    rg.GameLoader(remote, rg.Game(), 8, pixels=rg.Pixels(32), device="cpu").batch(0)
    assert tight.log.count("POST") == before + 1
