import json

import numpy as np
import pytest
from PIL import Image

import refgame as rg
from support.serving import service

pytest.importorskip("fastapi")


def test_games_as_json_are_records_with_paths_to_their_files(server, catalog, paired_root):
    status, headers, body = server.request("/v1/datasets/toy/games/1?batch_size=4&seed=2&epoch=1")
    assert (status, headers["Content-Type"]) == (200, "application/json")
    games = rg.GameDataset(catalog, rg.Game(), seed=2, images="bytes")
    games.set_epoch(1)
    reply = json.loads(body)
    assert reply["steps"] == 8
    for record in reply["games"]:
        record["sender"] = server.request(record["sender"])[2]
        record["candidates"] = [server.request(path)[2] for path in record["candidates"]]
    assert reply["games"] == games[4:8]
    assert server.request("/v1/datasets/toy/games/8?batch_size=4")[0] == 422
    assert server.request("/v1/datasets/toy/games/0?batch_size=9999&distractors=batch")[0] == 422


def test_a_connected_catalog_gives_the_same_records(server, catalog):
    remote, local = (
        whole.split(classes=2)[0] for whole in (rg.Catalog.connect(server.url, "toy"), catalog)
    )
    for form in ("pil", "bytes"):
        records = [rg.GameDataset(part, rg.Game(3), images=form)[:6] for part in (remote, local)]
        if form == "pil":
            records = [[r["sender"].tobytes() for r in own] for own in records]
        assert records[0] == records[1]
    url = rg.GameDataset(remote, rg.Game(3), images="url")[0]["sender"]
    assert server.request(url.removeprefix(server.url))[2] == records[1][0]["sender"]


def test_a_file_may_be_cached_for_good_under_its_hash_alone(server):
    path = json.loads(server.request("/v1/datasets/toy/games/0")[2])["games"][0]["candidates"][0]
    _, headers, _ = server.request(path)
    assert headers["Content-Type"] == "image/jpeg"
    assert headers["Cache-Control"].startswith("public, max-age=31536000, immutable")
    assert server.request(path, **{"If-None-Match": headers["ETag"]})[0] == 304
    route, item, digest = path.rsplit("/", 2)
    for wrong in (
        f"{int(item) - 1}/{digest}",
        f"9999/{digest}",
        f"{item}/0",
        f"{item}/..%2F..%2Fx",
    ):
        assert server.request(f"{route}/{wrong}")[0] == 404


def test_files_need_the_token_and_are_never_of_a_type_that_runs(tmp_path):
    for name in "abcd":
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(tmp_path / "data" / name / "1.png")
    (tmp_path / "data/d/1.png").write_text("<html><script>alert(1)</script>")
    images = np.random.default_rng(0).integers(0, 255, (4, 8, 9, 3), np.uint8)
    np.savez(tmp_path / "toy.npz", images=images, labels=np.arange(4))
    flags = [f"toy={tmp_path / 'data'}", f"array={tmp_path / 'toy.npz'}"]
    flags += ["--split=toy=seen:unseen,classes=2"]
    with service(*flags, REFGAME_TOKEN="secret") as running:
        running.wait()
        secret = {"Authorization": "Bearer secret"}
        for split in ("seen", "unseen"):
            body = running.request(f"/v1/datasets/toy/games/0?candidates=2&split={split}", **secret)
            for game in json.loads(body[2])["games"]:
                assert running.request(game["sender"])[0] == 401
                _, headers, file = running.request(game["sender"], **secret)
                assert file == (tmp_path / "data" / game["sender_key"]).read_bytes()
                is_page = game["sender_key"] == "d/1.png"
                assert headers["Content-Type"] == (
                    "application/octet-stream" if is_page else "image/png"
                )
                assert headers["X-Content-Type-Options"] == "nosniff"
                assert headers["Cache-Control"].startswith("private")

        remote = rg.Catalog.connect(running.url, "array", token="secret")
        record = rg.GameDataset(remote, rg.Game(2))[0]
        assert np.array_equal(record["sender"], images[record["sender_index"]])

        remote = rg.Catalog.connect(running.url, "toy", token="secret")
        Image.new("RGB", (9, 9)).save(tmp_path / "data/a/1.png")
        part = next(part for part in remote.splits.values() if "a" in part.classes)
        with pytest.raises(rg.ImageError, match="changed since"):
            rg.GameDataset(part, rg.Game(2), images="bytes")[0]
