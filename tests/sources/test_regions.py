import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg

SCENES, EACH = 40, 5
EXACT = rg.Pixels(16, dtype=torch.uint8)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    dice = np.random.default_rng(0)
    for number in range(SCENES):
        noise = dice.integers(0, 256, (60 + number, 80, 3), np.uint8)
        Image.fromarray(noise).save(root / f"{number:02}.png")
    return root


@pytest.fixture(scope="module")
def given():
    """The boxes of a scene lie far apart, as in COCO's files."""
    dice = np.random.default_rng(1)
    items = np.tile(np.arange(SCENES), EACH)
    boxes = dice.uniform([0, 0, 5, 5], [40, 30, 40, 30], (len(items), 4)).round(2)
    return items, boxes, dice.choice(list("abcdef"), len(items))


@pytest.fixture
def regions(root, given):
    return rg.Catalog.open(root).regions(*given)


def crop(root, item, box):
    x, y, width, height = box
    return Image.open(root / f"{item:02}.png").crop((x, y, x + width, y + height))


def epoch(catalog, **options):
    options = {"pixels": EXACT} | options
    loader = rg.GameLoader(catalog, rg.Game(3), batch_size=4, device="cpu", **options)
    list(loader)
    return loader.stats


def test_a_row_is_pillows_crop_and_a_record_is_that_exactly(root, given, regions):
    crops = [crop(root, item, box) for item, box in zip(*given[:2], strict=True)]
    expected = np.stack([one.resize((16, 16), Image.Resampling.BILINEAR) for one in crops])
    rows = regions.load(EXACT, device="cpu").permute(0, 2, 3, 1).numpy()
    assert np.abs(rows.astype(int) - expected).max() <= 2

    for form, opened in [("pil", lambda one: one), ("bytes", lambda b: Image.open(io.BytesIO(b)))]:
        for record in rg.GameDataset(regions, rg.Game(3), images=form)[:8]:
            for item, image in zip(record["candidate_index"], record["candidates"], strict=True):
                assert np.array_equal(opened(image), crops[item])


def test_regions_have_keys_classes_and_columns(root):
    scenes = rg.Catalog.open(root).with_columns(weather=[f"w{n}" for n in range(SCENES)])
    part = scenes.select(np.arange(20, 30))
    boxes = [[20, 8, 40, 16], [60, 0, 21, 40.5], [20, 8, 40, 16]]
    regions = part.regions(["20.png"] * 3, boxes, ["cat", "dog", "cat"], size=[1, 2, 3])

    same = "20.png#xywh=20,8,40,16"
    assert list(regions.keys) == [same, "20.png#xywh=60,0,21,40.5", f"{same}&2"]
    assert regions.classes == ["cat", "dog"]
    assert regions.instances.tolist() == [0, 1, 0]
    columns = regions.columns
    assert list(columns["scene"]) == ["20.png"] * 3
    assert list(columns["weather"]) == ["w20"] * 3
    assert list(columns["size"]) == [1, 2, 3]
    assert np.allclose(columns["box"][:2], [[0.25, 0.1, 0.5, 0.2], [0.75, 0, 0.25, 40.5 / 80]])
    again = pickle.loads(pickle.dumps(regions))
    assert torch.equal(again.load(EXACT), part.regions([0, 0, 0], boxes).load(EXACT))


@pytest.mark.parametrize("options", [{}, {"cache_dir": None}])
@pytest.mark.parametrize("pixels", [EXACT, rg.Pixels(16, packed=True), rg.Pixels(16, show="scene")])
def test_a_first_epoch_decodes_each_scene_once(root, given, options, pixels):
    regions = rg.Catalog.open(root, **options).regions(*given)
    assert epoch(regions, pixels=pixels).decoded == SCENES


def test_only_wanted_regions_and_one_copy_of_a_scene_are_kept(regions):
    half = regions.select(np.arange(len(regions) // 2))
    assert epoch(half).kept_bytes == len(half) * 3 * 16 * 16
    assert epoch(regions, pixels=rg.Pixels(16, show="scene")).kept_bytes == SCENES * 3 * 16 * 16


@pytest.mark.parametrize(("show", "rows"), [("item", SCENES * EACH), ("scene", SCENES)])
def test_features_decode_a_scene_once(regions, show, rows):
    pixels = rg.Pixels(16, show=show)
    features = rg.Features(torch.nn.Flatten(), pixels, batch_size=8, dtype=torch.float32)
    stats = epoch(regions, pixels=features)
    assert stats.encoded == rows
    assert stats.decoded <= SCENES + 4
    assert torch.equal(regions.load(features), regions.load(pixels).flatten(1))


def test_show_scene_gives_the_whole_image(root, given, regions):
    scenes = rg.Catalog.open(root)
    whole = rg.Pixels(16, show="scene", fit="pad")
    assert torch.equal(regions.load(whole), scenes.load(rg.Pixels(16, fit="pad"), given[0]))
    record = rg.GameDataset(regions, rg.Game(3), show="scene", columns=["scene"])[0]
    for key, image in zip(record["candidate_scene"], record["candidates"], strict=True):
        assert np.array_equal(image, Image.open(root / key))
    with pytest.raises(rg.OptionError, match="needs a catalog of regions"):
        scenes.load(whole)
    with pytest.raises(rg.OptionError, match="needs a catalog of regions"):
        rg.GameDataset(scenes, rg.Game(3, distractors="any"), show="scene")


def test_a_corrected_box_is_another_row_and_the_others_stay_cached(root, given):
    items, boxes, labels = given
    before = rg.Catalog.open(root).regions(items, boxes, labels)
    old = before.load(EXACT)
    boxes = boxes.copy()
    boxes[7, 0] += 3
    after = rg.Catalog.open(root).regions(items, boxes, labels)

    assert epoch(after).decoded == 1
    assert (after.load(EXACT) != old).flatten(1).any(1).nonzero().tolist() == [[7]]
    assert len(set(after.keys) - set(before.keys)) == 1


@pytest.mark.parametrize("name", ["games.csv", "games.jsonl"])
def test_fixed_games_name_regions(regions, tmp_path, name):
    games = rg.FixedGames.sample(regions, rg.Game(3), 6)
    games.write(tmp_path / name)
    loaded = rg.FixedGames.read(tmp_path / name, regions)
    records = [list(rg.GameDataset(regions, one, images=None)) for one in (games, loaded)]
    assert records[0] == records[1]


def test_augmentation_crops_inside_the_box():
    images = np.zeros((4, 40, 40, 3), np.uint8)
    images[:, 10:30, 20:36] = np.array([50, 100, 150, 200]).reshape(4, 1, 1, 1)
    regions = rg.Catalog.from_arrays(images).regions([3, 1, 0, 2], [[20, 10, 16, 20]] * 4, range(4))
    augment = rg.Augment(crop=(0.2, 0.8), stored_size="original")
    pixels = rg.Pixels(8, dtype=torch.uint8, augment=augment)
    [batch] = rg.GameLoader(regions, rg.Game(3), batch_size=4, pixels=pixels, device="cpu")
    levels = torch.tensor([200, 100, 50, 150])[batch.info["candidate_index"]]
    assert (batch.candidates.flatten(2) == levels[..., None]).all()


def test_boxes_are_in_the_upright_image(tmp_path):
    upright = np.random.default_rng(0).integers(0, 256, (30, 20, 3), np.uint8)
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    regions = rg.Catalog.open(tmp_path).regions([0], [[2, 12, 16, 16]])
    assert np.array_equal(
        regions.load(EXACT, device="cpu")[0].permute(1, 2, 0), upright[12:28, 2:18]
    )
    assert np.allclose(regions.columns["box"], [[0.1, 0.4, 0.8, 16 / 30]])


def test_a_box_beyond_its_image_is_cut_or_fails_alone(root):
    boxes = [[90, 0, 5, 5], [50, 20, 70, 50], [50, 20, 30, 40], [3.1, 3.1, 0.2, 0.2]]
    regions = rg.Catalog.open(root).regions([0] * 4, boxes)
    with pytest.warns(rg.RefgameWarning, match="reaches far beyond"):
        cut, inside, dot = regions.load(EXACT, [1, 2, 3], device="cpu")
    assert torch.equal(cut, inside)
    assert dot[:, 0, 0].tolist() == list(Image.open(root / "00.png").getpixel((3, 3)))
    with pytest.raises(rg.ImageError, match=r"00.png#xywh=90,0,5,5: .* outside .* 80 x 60"):
        regions.load(EXACT)


@pytest.mark.parametrize(
    ("items", "boxes", "message"),
    [
        ([0], [[0.1, 0.1, 0.5, 0.5]], "none passes 1"),
        ([0], [[1, 1, 0, 5]], "above 0"),
        ([0], [[1, 1, np.nan, 5]], "finite"),
        ([0, 1], [[1, 1, 5, 5]], r"shape \[2, 4\]"),
        (["99.png"], [[1, 1, 5, 5]], "lacks '99.png'"),
        ([SCENES], [[1, 1, 5, 5]], "from 0 to"),
    ],
)
def test_bad_boxes_are_refused(root, items, boxes, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.Catalog.open(root).regions(items, boxes)


def test_no_split_has_a_scene_on_both_sides(regions):
    rest, held = regions.split(instances=0.25)
    assert (len(rest), len(held)) == (30 * EACH, 10 * EACH)
    assert set(rest.columns["scene"]).isdisjoint(held.columns["scene"])
    assert held.keys == regions.split(groups=0.25, by="scene")[1].keys

    scenes = regions.columns["scene"]
    is_clean = ~np.isin(scenes, scenes[regions.labels == 0])
    with pytest.warns(rg.RefgameWarning, match="out of both parts"):
        rest, held = regions.split(classes=["a"])
    assert rest.keys == regions.select(is_clean).keys
    assert held.keys == regions.select(regions.labels == 0).keys
    with pytest.raises(rg.OptionError, match="a region of every scene"):
        regions.with_columns(layer=np.arange(len(regions)) // SCENES).split(groups=1, by="layer")
    with pytest.raises(rg.OptionError, match="must be a share"):
        regions.split(instances=2)
