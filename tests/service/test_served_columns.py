"""Columns through a real service."""

import json
import pickle
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from PIL import Image

import refgame as rg
from support.serving import service

N, LIMIT = 12, 20_000
TOY = "/v1/datasets/toy"
NAMES = ["span", "a/b é", "captions"]
BYTES = rg.Pixels(4, dtype=torch.uint8)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("columns")
    Image.new("RGB", (4, 4)).save(root / "0.png")
    images = [{"bytes": (root / "0.png").read_bytes() if i != 2 else b"bad"} for i in range(N)]
    columns = {
        "image": images,
        "label": np.arange(N) % 4,
        "span": pa.array([[i, -i] for i in range(N)], pa.list_(pa.int16())),
        "a/b é": [f'"{i}"\0\né' for i in range(N)],
        "captions": [[f"{i} {n}" for n in range(i % 4)] for i in range(N)],
        "long": [chr(0x4E00 + i) * 600 for i in range(N)],
    }
    pq.write_table(pa.table(columns), root / "toy.parquet")
    (root / "list.csv").write_text("path,class,x\n0.png,a,1\n")
    return root


@pytest.fixture(scope="module")
def server(root):
    served = (f"toy={root}/toy.parquet", f"list={root}/list.csv")
    with service(*served, "--pixels=4", "--skip-bad", f"--max-response={LIMIT}") as running:
        yield running.wait()


@pytest.fixture(scope="module")
def local(root):
    with pytest.warns(rg.RefgameWarning, match="left out"):
        return rg.Catalog.open(root / "toy.parquet", on_error="skip", cache_dir=None)


def test_a_connected_catalog_has_the_same_columns(server, local):
    remote = rg.Catalog.connect(server.url, "toy", classes=["1", "2"], cache_dir=None)
    expected = local.select(np.isin(local.labels, [1, 2])).columns
    for catalog in (remote, pickle.loads(pickle.dumps(remote))):
        assert list(catalog.columns) == list(expected)
        for name, values in catalog.columns.items():
            assert (values.dtype, values.tolist()) == (
                expected[name].dtype,
                expected[name].tolist(),
            )
    assert len(server.request(f"{TOY}/columns?column=long")[2]) <= LIMIT


@pytest.mark.parametrize("distractors", ["classes", "batch"])
def test_the_batch_route_gives_what_a_loader_does(server, local, distractors):
    query = urlencode({"batch_size": 5, "distractors": distractors, "columns": NAMES}, doseq=True)
    body = server.request(f"{TOY}/batches/1?{query}")[2]
    tensors = safetensors.torch.load(body)
    game = rg.Game(distractors=distractors)
    info = rg.GameLoader(local, game, 5, pixels=BYTES, columns=NAMES).batch(1).info
    assert {"sender_span", "candidate_captions"} < info.keys()
    for name, expected in info.items():
        if isinstance(expected, list):
            assert json.loads(tensors[name].numpy().tobytes()) == expected
        else:
            assert torch.equal(tensors[name], expected)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("batches/0?batch_size=2&columns=long", "the limit is 20,000"),
        ("batches/0?batch_size=2&columns=x", "no column 'x'"),
        ("batches/0?batch_size=2&columns=index", "another name"),
        ("columns?column=x", "no column 'x'"),
        ("columns?column=span&start=11", "start"),
    ],
)
def test_bad_requests_are_refused(server, path, message):
    status, _, body = server.request(f"{TOY}/{path}")
    assert status == 422
    assert message in json.loads(body)["detail"]


def test_columns_stay_those_that_the_fingerprint_covers(server, root):
    (root / "list.csv").write_text("path,class,x\n0.png,a,22\n")
    assert rg.Catalog.connect(server.url, "list", cache_dir=None).columns["x"].tolist() == [1]
