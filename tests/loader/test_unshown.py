"""The places that stay empty where a game has fewer candidates than others."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._cli.main import main
from support.helpers import assert_same_batches, write_images
from support.serving import as_batch, service

GAME = rg.Game(5, within="scene", at_least=2)
SIZES = [2, 3, 5, 4, 2, 3]
COLUMNS = ["scene", "note"]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Scenes 1 to 6, and a broken image alone in scene 7, which is the catalog's item -1."""
    root = tmp_path_factory.mktemp("scenes")
    places = [(scene, n) for scene, size in enumerate(SIZES, 1) for n in range(size)]
    write_images(root, [f"{scene}_{n}.jpg" for scene, n in places])
    rows = [f"{scene}_{n}.jpg,kind{n},{scene},thing {n}" for scene, n in places]
    (root / "all.csv").write_text("\n".join(["path,class,scene,note", *rows]))
    (root / "z.jpg").write_bytes(b"broken")
    rows.append("z.jpg,kind9,7,broken")
    (root / "broken.csv").write_text("\n".join(["path,class,scene,note", *rows]))
    return root / "all.csv"


def assert_zeros_where_unshown(catalog, wanted, batch):
    for images, player in ((batch.sender, "sender"), (batch.candidates, "candidate")):
        images, items = images.cpu(), batch.info[f"{player}_index"].cpu()
        assert not images[items < 0].any()
        assert torch.equal(
            images[items >= 0], catalog.load(wanted, items[items >= 0], device="cpu")
        )
        assert torch.equal(batch.info[f"{player}_class"].cpu() == -1, items < 0)
    assert torch.equal(batch.info["shown"].cpu(), items >= 0)


def flat(images):
    return images.flatten(1)[:, :7] + 1


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    "wanted",
    [
        rg.Pixels(16, mean=0.5, std=0.2),
        rg.Pixels(16, dtype=torch.bfloat16, channels_last=True),
        rg.Features(flat, rg.Pixels(8)),
    ],
    ids=["normalised", "channels last", "features"],
)
def test_they_are_zeros(manifest, rehearsal, wanted, on_device):
    catalog = rg.Catalog.open(manifest)
    game = rg.samplers.SenderSeesAll(GAME)
    loader = rg.GameLoader(catalog, game, 4, pixels=wanted, games=100, device="cpu")
    if on_device:
        rehearsal.adopt(loader)
    batches = [*loader, *loader]
    assert {int(n) for batch in batches for n in batch.info["shown"].cpu().sum(1)} == {2, 3, 4, 5}
    for batch in batches:
        assert_zeros_where_unshown(catalog, wanted, batch)


@pytest.mark.parametrize("stored_size", [None, "original"])
def test_they_cost_no_decoding_and_stay_zeros_after_a_transform(manifest, stored_size):
    catalog = rg.Catalog.open(manifest.with_name("broken.csv"), cache_dir=None)
    augment = rg.Augment(crop=(0.5, 1), stored_size=stored_size, transform=lambda x: x + 1)
    with pytest.warns(rg.RefgameWarning, match="1 of 7 groups"):
        loader = rg.GameLoader(catalog, GAME, 19, pixels=rg.Pixels(16, augment=augment))
    batch = loader.batch(0)
    assert torch.equal(batch.candidates.flatten(2).any(2), batch.info["shown"])
    assert loader.stats.decoded <= 19 + batch.info["shown"].sum()


def test_their_columns_are_empty_and_records_leave_them_out(manifest):
    catalog = rg.Catalog.open(manifest).with_columns(captions=[("a", "b")] * 19)
    columns = [*COLUMNS, "captions"]
    info = rg.GameLoader(catalog, GAME, 19, pixels=rg.Pixels(8), columns=columns).batch(0).info
    assert torch.equal(info["candidate_scene"] > 0, info["shown"])
    for name in ("candidate_note", "candidate_captions"):
        assert (np.array(info[name]) != "").tolist() == info["shown"].tolist()

    records = rg.GameDataset(catalog, GAME, columns=columns)
    for number, record in enumerate(records):
        size = SIZES[record["sender_scene"] - 1]
        assert {len(value) for value in record.values() if isinstance(value, list)} == {size}
        assert record["candidate_note"] == info["candidate_note"][number][:size]
        assert record["candidate_keys"][record["target"]] == record["sender_key"]


class Given:
    def __init__(self, candidates, target=0, **info):
        self.row = (0, candidates, target)
        self.info = info

    def deal(self, catalog, seed, epoch, numbers):
        info = {name: [mask] * len(numbers) for name, mask in self.info.items()}
        return rg.Deal(*([value] * len(numbers) for value in self.row), info)


def test_a_sampler_may_deal_them_with_a_mask(manifest):
    catalog = rg.Catalog.open(manifest)
    none_is_right = Given([1, 2, -1], 3, shown=[True, True, False])
    batch = rg.GameLoader(catalog, none_is_right, 2, pixels=rg.Pixels(8)).batch(0)
    assert_zeros_where_unshown(catalog, rg.Pixels(8), batch)
    record = rg.GameDataset(catalog, none_is_right)[0]
    assert record["target"] == len(record["candidates"]) == 2


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (Given([0, 1, -1]), "gave -1"),
        (Given([0, 1, -2], shown=[True, True, False]), "gave -2"),
        (Given([0, -1, 1], shown=[True, False, True]), "only at the end"),
        (Given([-1, -1], shown=[False, False]), "after at least one"),
        (Given(-1, shown=False), "a game's own row"),
        (Given([0, 1, -1], shown=[True, True, True]), "as the mask"),
        (Given([0, 1, -1], 2, shown=[True, True, False]), "as a right one"),
        (Given([0, -1], shown=[True, False], correct=[True, True]), "as a right one"),
    ],
)
def test_a_sampler_that_deals_them_wrongly_is_refused(manifest, sampler, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.GameLoader(rg.Catalog.open(manifest), sampler, 2)


def test_the_service_plays_the_same_games_on_the_same_split(manifest):
    pytest.importorskip("fastapi")
    rest = rg.Catalog.open(manifest).split(groups=2, by=["scene", "class"], seed=3)[0]
    game = rg.Game(5, within="scene", at_least=2)
    flags = ["--pixels", "16", "--split", "toy=train:test,groups=2,by=scene,class,seed=3"]
    query = "split=train&candidates=5&within=scene&at_least=2"
    with service(f"toy={manifest}", *flags) as running:
        server = running.wait()
        route = "/v1/datasets/toy/{}?" + query
        batch = as_batch(server.request(route.format("batches/0") + "&batch_size=8")[2])
        records = json.loads(server.request(route.format("games/0") + "&batch_size=8")[2])["games"]
        assert server.request(route.format("preview.png"))[0] == 200
        assert server.request(route.format("games/0") + "&within=room")[0] == 422
        assert rg.Catalog.connect(server.url, "toy").splits["train"].keys == rest.keys
    pixels = rg.Pixels(16, dtype=torch.uint8)
    assert_same_batches([batch], [rg.GameLoader(rest, game, 8, pixels=pixels).batch(0)])
    sizes = batch.info["shown"].sum(1).tolist()
    assert [len(record["candidates"]) for record in records] == sizes


RULES = ["--candidates", "5", "--within", "scene", "--at-least", "2"]


def test_a_sheet_leaves_their_places_blank(manifest, tmp_path):
    flags = ["--games", "2", "--size", "32", "-o", str(tmp_path / "a.png")]
    assert main(["preview", str(manifest), *RULES, *flags]) == 0
    shown = rg.GameLoader(rg.Catalog.open(manifest), GAME, 2, games=2).batch(0).info["shown"]
    sheet = np.array(Image.open(tmp_path / "a.png"))
    last_place = sheet[:, 230:262]
    assert not shown[0, -1]
    assert (last_place == sheet[0, 0]).all()


def test_freeze_takes_the_hold_outs_of_split_in_turn(manifest, tmp_path):
    flags = ["--rest", "groups=1,by=scene", "--held-out", "groups=0.4,by=scene,seed=1"]
    assert main(["freeze", str(manifest), *RULES, *flags, "-o", str(tmp_path / "val.csv")]) == 0
    rest = rg.Catalog.open(manifest).split(groups=1, by="scene")[0]
    held = rest.split(groups=0.4, by="scene", seed=1)[1]
    records = rg.GameDataset(held, rg.FixedGames.read(tmp_path / "val.csv", held), images=None)
    assert {record["sender_key"] for record in records} == set(held.keys)
    for record in records:
        assert len(record["candidate_keys"]) == SIZES[int(record["sender_key"][0]) - 1]
