import base64
import io
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from torch.utils.data import DataLoader

import refgame as rg
from refgame._sources import source

GAMES = {
    "plain": lambda catalog: rg.Game(3),
    "pool": lambda catalog: rg.Game(4, distractors="batch", match="class"),
    "pools": lambda catalog: rg.samplers.Pools(rg.Game(4, distractors="same_class")),
    "sees all": lambda catalog: rg.samplers.SenderSeesAll(rg.Game(3)),
    "absent": lambda catalog: rg.samplers.AbsentTarget(rg.Game(3), 0.5),
    "fixed": lambda catalog: rg.FixedGames.sample(catalog, rg.Game(3), 13),
}


def file_of(root, key):
    return (root / key).read_bytes()


@pytest.mark.parametrize("kind", GAMES)
def test_a_record_is_the_loaders_game(catalog, kind):
    texts = [(f"{key} a", f"{key} b", f"{key} c") for key in catalog.keys]
    part = catalog.with_columns(text=texts, size=np.arange(len(catalog))).split(instances=1)[0]
    game = GAMES[kind](part)
    options = {"seed": 5, "columns": ["text", "size"], "games": 13 if kind == "pool" else None}
    loader = rg.GameLoader(part, game, 4, pixels=rg.Pixels(8), device="cpu", **options)
    games = rg.GameDataset(part, game, images=None, **options)
    loader.set_epoch(2)
    games.set_epoch(2)

    expected = []
    for _, target, _, info in loader:
        listed = {name: v if isinstance(v, list) else v.tolist() for name, v in info.items()}
        for place in np.flatnonzero(info["valid"]):
            is_shared = {n: "pool" in kind and n.startswith("candidate_") for n in listed}
            own = {name: v if is_shared[name] else v[place] for name, v in listed.items()}
            keys = np.array(list(part.keys))
            own["sender_key"] = keys[own["sender_index"]].tolist()
            own["candidate_keys"] = keys[own["candidate_index"]].tolist()
            expected.append({"target": int(target[place]), **own})
    assert list(games) == expected
    assert [games[number] for number in range(len(games))] == expected
    assert json.loads(json.dumps(games[-1])) == expected[-1]
    with pytest.raises(IndexError, match="in an epoch of"):
        games[len(games)]


def test_each_form_shows_the_file(catalog, paired_root):
    pictures, files, urls = (
        rg.GameDataset(catalog, rg.Game(3), images=form)[7] for form in ("pil", "bytes", "url")
    )
    keys = [files["sender_key"], *files["candidate_keys"]]
    for place, key in enumerate(keys):
        picture, file, url = (
            [r["sender"], *r["candidates"]][place] for r in (pictures, files, urls)
        )
        opened = Image.open(paired_root / key)
        assert picture.mode == "RGB"
        assert np.array_equal(picture, opened.convert("RGB"))
        assert file == file_of(paired_root, key)
        assert url == f"data:{Image.MIME[opened.format]};base64,{base64.b64encode(file).decode()}"


def test_pictures_are_upright_once_and_opaque(tmp_path):
    levels = np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    exif = Image.Exif()
    exif[274] = 6
    for name in "ab":
        (tmp_path / name).mkdir()
    Image.fromarray(levels).save(tmp_path / "a/turned.jpg", exif=exif)
    Image.new("RGBA", (9, 9), (0, 0, 0, 0)).save(tmp_path / "b/clear.png")
    record = rg.GameDataset(rg.Catalog.open(tmp_path), rg.Game(2))[0]
    shown = dict(zip(record["candidate_keys"], record["candidates"], strict=True))
    with Image.open(tmp_path / "a/turned.jpg") as stored:
        upright = ImageOps.exif_transpose(stored)
    # Processors call `exif_transpose` on whatever they are given.
    assert np.array_equal(ImageOps.exif_transpose(shown["a/turned.jpg"]), upright)
    assert np.asarray(shown["b/clear.png"]).min() == 255


def test_an_image_that_repeats_is_decoded_once_and_shared_by_no_records(catalog, monkeypatch):
    decoded = []
    decode = source.whole_picture
    monkeypatch.setattr(source, "whole_picture", lambda data: decoded.append(1) or decode(data))
    games = rg.GameDataset(catalog, rg.Game(3))
    first, second = games.__getitems__([4, 4])
    before = np.array(second["sender"])
    ImageDraw.Draw(first["sender"]).rectangle((0, 0, 99, 99), "red")
    assert np.array_equal(second["sender"], before)
    assert np.array_equal(games[4]["sender"], before)
    assert len(decoded) == 4


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_set_epoch_reaches_running_workers(catalog, start):
    games = rg.GameDataset(catalog, rg.Game(3), games=8, images="bytes")
    games[0]  # Its helper threads now run, and a fork does not inherit them.
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
    loader = DataLoader(games, 4, collate_fn=list, **options)
    epochs = []
    for epoch in range(2):
        games.set_epoch(epoch)
        epochs.append([record for batch in loader for record in batch])
        assert epochs[-1] == list(games)
    assert epochs[0] != epochs[1]


def test_a_pickle_has_an_epoch_of_its_own(catalog):
    games = rg.GameDataset(catalog, rg.Game(3), images=None)
    games.set_epoch(3)
    expected, copy = list(games), pickle.loads(pickle.dumps(games))
    games.set_epoch(4)
    assert list(copy) == expected


def test_arrays_give_their_images_and_their_vectors():
    images = np.random.default_rng(0).integers(0, 255, (6, 9, 11, 3), np.uint8)
    catalog = rg.Catalog.from_arrays(images, np.arange(6))
    record = rg.GameDataset(catalog, rg.Game(3))[1]
    assert np.array_equal(record["candidates"], images[record["candidate_index"]])
    file = rg.GameDataset(catalog, rg.Game(3), images="bytes")[1]["sender"]
    assert np.array_equal(Image.open(io.BytesIO(file)), images[record["sender_index"]])

    vectors = torch.randn(6, 5)
    catalog = rg.Catalog.from_arrays(vectors, np.arange(6))
    record = rg.GameDataset(catalog, rg.Game(3))[1]
    assert torch.equal(torch.stack(record["candidates"]), vectors[record["candidate_index"]])
    with pytest.raises(rg.OptionError, match="no files"):
        rg.GameDataset(catalog, rg.Game(3), images="url")


def test_a_bad_image_is_named(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.new("RGB", (40, 40)).save(tmp_path / name / "1.jpg")
    games = rg.GameDataset(rg.Catalog.open(tmp_path), rg.Game(2))
    (tmp_path / "b/1.jpg").write_bytes(file_of(tmp_path, "b/1.jpg")[:-30])
    with pytest.raises(rg.ImageError, match=r"b/1\.jpg.*truncated"):
        games[0]
    (tmp_path / "b/1.jpg").unlink()
    with pytest.raises(rg.ImageError, match=r"b/1\.jpg.*No such file"):
        games[0]


def as_question(record):
    return {"images": record["candidates"], "answer": record["target"] + 1}


def test_hugging_face_stores_integers_and_reads_images_late(catalog):
    pytest.importorskip("datasets")
    games = rg.GameDataset(catalog, rg.Game(3), images="bytes")
    games.set_epoch(1)
    expected, rows = list(games), games.to_huggingface()
    games.set_epoch(2)
    assert rows.data.nbytes < 64 * len(rows)
    assert list(rows) == expected
    assert rows.select([5, 2])[:]["sender"] == [expected[5]["sender"], expected[2]["sender"]]
    assert list(rows["target"]) == [record["target"] for record in expected]
    assert rows.add_column("note", ["x"] * len(rows))[3] == expected[3] | {"note": "x"}
    assert len(rows.filter(lambda row: row["target"] == 0)) == list(rows["target"]).count(0)

    questions = rg.GameDataset(catalog, rg.Game(3), images="bytes", transform=as_question)
    rows = questions.to_huggingface()
    assert rows[4] == questions[4]
    mapped = rows.map(lambda row: {"answer": row["answer"] * 10})
    assert mapped[4] == questions[4] | {"answer": questions[4]["answer"] * 10}
