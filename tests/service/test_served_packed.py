"""Packed rows cross the wire packed, and only for those who ask."""

import json
from urllib.parse import urlencode

import pytest
import safetensors.torch
import torch

import refgame as rg
from refgame._images.packed import pack
from refgame._pixels import row_format
from support.clients import UNCACHED, make
from support.helpers import assert_same_batches
from support.serving import service

TOY, ITEMS = "/v1/datasets/toy", json.dumps({"items": [7, 0, 59]})
PACKED = rg.Pixels(32, packed=True)


@pytest.fixture(scope="module")
def packing(paired_root):
    formats = ("32,packed=1", "21x35,packed=1", "21x35")
    with service(f"toy={paired_root}", *(f"--pixels={text}" for text in formats)) as running:
        yield running.wait()


def tensors(server, path, body=None):
    status, _, reply = server.request(TOY + path, body)
    assert status == 200, reply
    return safetensors.torch.load(reply)


@pytest.mark.parametrize("size", ["32", "21x35"])
def test_rows_cross_packed(packing, server, size):
    exact = tensors(server, f"/images?size={size}", ITEMS)["images"]
    rows = tensors(packing, f"/images?size={size}&packed=1", ITEMS)["images"]
    assert torch.equal(rows, pack(exact))


def test_a_client_gets_the_same_batches_whoever_packs(packing, server, catalog):
    for running in (packing, server):
        remote = rg.Catalog.connect(running.url, "toy", **UNCACHED)
        assert_same_batches(make(remote, pixels=PACKED), make(catalog, pixels=PACKED))


def test_the_batch_route_unpacks(packing, catalog):
    got = tensors(packing, "/batches/0?packed=1&batch_size=8&candidates=3&games=40&dtype=float32")
    assert torch.equal(got["candidates"], make(catalog, pixels=PACKED).batch(0).candidates)


def test_nobody_gets_a_loss_without_asking(packing, server):
    spelled_out = urlencode(row_format(rg.Pixels(32)).spelled())  # As every release's client asks.
    for query in (spelled_out, "size=32"):
        for path, body in (("/images", ITEMS), ("/batches/0", None)):
            status, _, reply = packing.request(f"{TOY}{path}?{query}", body)
            assert (status, b"ask for them with packed=1" in reply) == (422, True)
    exact = tensors(server, "/images?size=21x35", ITEMS)["images"]
    assert torch.equal(tensors(packing, "/images", ITEMS)["images"], exact)
    with pytest.raises(rg.OptionError, match=r"no pixels 32x32.*, only 32x32\S*packed=1"):
        make(rg.Catalog.connect(packing.url, "toy"))


def test_the_description_and_the_page_show_the_option(packing, server):
    ours, theirs = (json.loads(running.request(TOY)[2]) for running in (packing, server))
    assert [served.get("packed") for served in ours["row_formats"]] == ["1", "1", None]
    assert ours["fingerprint"] == theirs["fingerprint"]  # Rows go by their format as well.
    page = packing.request("/")[2].decode()
    assert "rg.Pixels(32, packed=True)" in page
    assert page.count("stretch packed") == 2
    assert packing.request(f"{TOY}/preview.png")[0] == 200
