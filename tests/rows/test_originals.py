import hashlib
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._games.dice import Dice
from refgame._loader.players import boxes_of, crop_seeds
from support.helpers import as_tensor, assert_same_batches, picture
from support.pictures import BILINEAR, DECODERS

CROP = rg.Augment(stored_size="original", crop=(0.08, 1))
PIXELS = rg.Pixels((16, 20), dtype=torch.uint8, augment=CROP)
SIMCLR = rg.Pixels(
    20, augment=replace(CROP, flip=0.5, jitter=0.8, contrast=0.8, hue=0.2, gray=0.2, blur=0.5)
)
POOL = rg.Game(distractors="batch")
PICTURES = [picture(f"original {n}", (50 + 13 * n, 160 - 9 * n)) for n in range(12)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("originals") / "things").mkdir()
    for number, image in enumerate(PICTURES):
        image.save(folder / f"{number:02}.png")
    return folder.parent


def assert_cropped_from(pictures, loader):
    """Pillow's crop and resize, which is all that torchvision's `resized_crop` does."""
    batch = loader.batch(0)
    players = [
        (loader.sender_pixels, batch.sender, batch.info["sender_index"]),
        (loader.pixels, batch.candidates, batch.info["candidate_index"]),
    ]
    for side, (pixels, images, items) in enumerate(players):
        games = np.arange(len(batch.target))
        dice = Dice.seeded(loader.seed).fork("augment").fork(0).fork(side).fork(games)
        seeds = crop_seeds(dice.each(items.numel() // len(games)), side).ravel()
        if side and items.ndim == 1:
            images, items = images[batch.target], items[batch.target]
        originals = [pictures[item] for item in items.flatten().tolist()]
        sizes = np.array([original.size[::-1] for original in originals])
        boxes = boxes_of({side: pixels.augment}, seeds, sizes).tolist()
        for got, original, box in zip(images.flatten(0, -4).cpu(), originals, boxes, strict=True):
            top, left, height, width = box
            part = original.crop((left, top, left + width, top + height))
            expected = as_tensor(part.resize(pixels.size[::-1], BILINEAR))
            errors = (got.int() - expected).abs()
            assert errors[:, 1:-1, 1:-1].max() <= 1
            # Past an edge, DALI repeats the last pixel, where Pillow reweighs those inside.
            assert errors.max() <= (8 if loader.stats.decoder == "dali" else 1)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("game", [POOL, rg.Game(9, distractors="any")], ids=["pool", "lineups"])
def test_crops_equal_pillows(root, decoder, game, device):
    options = {"pixels": PIXELS, "decoder": decoder, "device": device, "seed": 3}
    loader = rg.GameLoader(rg.Catalog.open(root), game, 12, **options)
    assert_cropped_from(PICTURES, loader)
    assert (loader.stats.decoder, loader.stats.fallbacks) == (decoder, 0)


@pytest.mark.parametrize("decoder", DECODERS)
def test_turned_and_transparent_files_are_cropped_as_they_show(tmp_path, decoder):
    (folder := tmp_path / "things").mkdir()
    (exif := Image.Exif())[274], upright = 6, PICTURES[0]
    for kind in ("png", "tiff", "webp"):
        turned = upright.transpose(Image.Transpose.ROTATE_90)
        turned.save(folder / f"a_{kind}.{kind}", exif=exif, lossless=True)
    Image.new("RGBA", (30, 40)).save(folder / "b.png")
    options = {"pixels": PIXELS, "decoder": decoder, "device": "cpu"}
    loader = rg.GameLoader(rg.Catalog.open(tmp_path), POOL, 4, **options)
    assert_cropped_from([upright] * 3 + [Image.new("RGB", (30, 40), "white")], loader)


@pytest.mark.parametrize("sender", [PIXELS, replace(PIXELS, size=8)], ids=["shared", "apart"])
def test_players_have_their_own_ranges_and_share_a_decode(root, sender):
    sender = replace(sender, augment=replace(CROP, crop=(0.01, 0.05), ratio=(2, 3)))
    options = {"pixels": PIXELS, "sender_pixels": sender, "device": "cpu"}
    loader = rg.GameLoader(rg.Catalog.open(root), POOL, 12, **options)
    assert_cropped_from(PICTURES, loader)
    decodes = 12 if sender.size == PIXELS.size else 24
    assert (loader.stats.decoded, loader.stats.kept_bytes) == (decodes, 0)


def test_no_image_is_split_between_tasks(root):
    game = rg.Game(6, distractors="any")
    loader = rg.GameLoader(rg.Catalog.open(root), game, 12, pixels=PIXELS, device="cpu")
    loader.batch(0)
    assert loader.stats.decoded == 12


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_arrays_and_data_set_objects_are_cropped(mode):
    pictures = [picture(f"array {n}", (60, 70)).convert(mode) for n in range(20)]
    for catalog in (
        rg.Catalog.from_arrays(np.stack(pictures), images=True),
        rg.Catalog.from_dataset([(image, 0) for image in pictures]),
    ):
        loader = rg.GameLoader(catalog, POOL, 20, pixels=PIXELS, device="cpu")
        assert_cropped_from([image.convert("RGB") for image in pictures], loader)


def test_the_other_steps_are_those_of_stored_rows(root):
    catalog, options = rg.Catalog.open(root), {"device": "cpu", "decoder": "opencv"}
    plain = rg.Pixels(20, dtype=torch.uint8, augment=CROP)
    cropped = rg.GameLoader(catalog, POOL, 12, pixels=plain, **options).batch(0)
    rows = cropped.sender[cropped.info["sender_index"].argsort()].permute(0, 2, 3, 1).numpy()
    rest = replace(SIMCLR, augment=replace(SIMCLR.augment, stored_size=None, crop=None))
    expected = rg.GameLoader(rg.Catalog.from_arrays(rows), POOL, 12, pixels=rest, **options)
    got = rg.GameLoader(catalog, POOL, 12, pixels=SIMCLR, **options)
    assert torch.equal(got.batch(0).sender, expected.batch(0).sender)


def test_a_resume_with_another_batch_size_repeats_every_image(root):
    def loader(size):
        game = rg.Game(distractors="any")
        return rg.GameLoader(rg.Catalog.open(root), game, size, pixels=SIMCLR, games=40)

    whole, first, second = next(iter(loader(40))), loader(8), loader(5)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    rest = list(pickle.loads(pickle.dumps(second)))
    assert torch.equal(torch.cat([batch.candidates for batch in rest]), whole.candidates[8:])
    assert not torch.equal(loader(40).batch(0, epoch=1).sender, whole.sender)


def test_an_accelerator_gets_the_same_batches(root, rehearsal):
    def loader():
        options = {"pixels": SIMCLR, "decoder": "opencv", "device": "cpu"}
        return rg.GameLoader(rg.Catalog.open(root), POOL, 4, **options)

    assert_same_batches(rehearsal.adopt(loader()), loader())


@pytest.mark.parametrize("decoder", DECODERS)
def test_a_bad_image_fails_only_its_batch(root, tmp_path, decoder):
    shutil.copytree(root, copy := tmp_path / "copy")
    sound, damaged = (
        rg.GameLoader(rg.Catalog.open(folder), POOL, 4, pixels=PIXELS, decoder=decoder)
        for folder in (root, copy)
    )
    data = (bad := copy / "things" / "05.png").read_bytes()
    bad.write_bytes(data[:100] + bytes(200) + data[300:])
    batches = iter(damaged)
    for expected in sound:
        if 5 not in expected.info["sender_index"]:
            assert_same_batches([next(batches)], [expected])
            continue
        with pytest.raises(rg.ImageError, match=r"05\.png") as caught:
            next(batches)
        assert caught.value._record == 5


def test_a_seed_gives_the_same_boxes_in_every_release():
    seeds = crop_seeds(Dice.seeded(0).fork(np.arange(50)), 1)
    sizes = np.array([(375, 500), (900, 20), (1, 1), (64, 4000), (500, 333)] * 10)
    boxes = boxes_of({1: CROP}, seeds, sizes)
    assert boxes.min() >= 0
    assert (boxes[:, :2] + boxes[:, 2:] <= sizes).all()
    # Where no attempt can fit, it is the largest box with an allowed ratio.
    assert boxes[1::5, 2:].tolist() == [[27, 20]] * 10
    assert hashlib.sha256(str(boxes.tolist()).encode()).hexdigest()[:12] == "6283580513b5"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: replace(PIXELS, packed=True), "keeps no rows to pack"),
        (lambda: replace(PIXELS, fit="crop"), "crops from the whole image"),
        (lambda: replace(CROP, crop=None), "needs a crop"),
        (lambda: replace(CROP, stored_size="full"), "'original'"),
    ],
)
def test_what_cannot_go_with_it_is_refused(attempt, message):
    with pytest.raises(rg.OptionError, match=message):
        attempt()


def test_a_connected_catalog_is_refused(server):
    with pytest.raises(rg.OptionError, match="a service sends only resized rows"):
        rg.GameLoader(rg.Catalog.connect(server.url, "toy"), rg.Game(), 4, pixels=PIXELS)
