"""Copies between splits, in the audit and in `refgame check`."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance

import refgame as rg
from refgame._cli.main import main
from support.helpers import picture, write_images

GAME = rg.Game(2, distractors="any")


def duplicates(seen, held_out):
    seen, held_out = (rg.Catalog.from_arrays(np.stack(images)) for images in (seen, held_out))
    return rg.audit(seen, GAME, held_out=held_out).duplicates


def drawn(shape, box, colour="black", on=None):
    image = on.copy() if on else Image.new("RGB", (256, 256), "white")
    getattr(ImageDraw.Draw(image), shape)(box, colour)
    return image


@pytest.fixture
def root(tmp_path):
    splits = {"train": 8, "test": 4}
    keys = [f"{s}/{c}/{n}.png" for s, size in splits.items() for c in "abcd" for n in range(size)]
    return write_images(tmp_path / "data", keys, (96, 128))


def test_saved_halved_and_brightened_copies_are_found(root):
    originals = [Image.open(root / f"train/a/{n}.png") for n in range(3)]
    originals[0].save(root / "test/a/saved.jpg", quality=60)
    originals[1].reduce(2).save(root / "test/b/halved.jpg")
    ImageEnhance.Brightness(originals[2]).enhance(1.05).save(root / "test/c/lighter.png")
    shutil.copy(root / "train/d/0.png", root / "train/d/inside one split.png")
    splits = rg.Catalog.open(root).splits
    report = rg.audit(splits["train"], GAME, held_out=splits["test"])
    assert report.duplicates == [
        ("train/a/0.png", "test/a/saved.jpg"),
        ("train/a/1.png", "test/b/halved.jpg"),
        ("train/a/2.png", "test/c/lighter.png"),
    ]
    assert not report.leaks
    assert not report.ok


def test_another_colour_or_one_more_object_makes_another_image():
    scene = picture("scene", (256, 256))
    disc = (60, 60, 200, 200)
    seen = [scene, drawn("ellipse", disc, "red"), drawn("ellipse", disc, "black")]
    others = [drawn("ellipse", disc, colour) for colour in ("blue", "orange", "gray")]
    others.append(drawn("rectangle", (96, 96, 120, 120), "white", on=scene))
    assert duplicates(seen, [*others, seen[1]]) == [("1", "4")]


def test_of_nearly_blank_images_only_exact_copies_count():
    flats = [Image.new("RGB", (256, 256), (level,) * 3) for level in (0, 1, 254, 255)]
    dots = [drawn("point", (100 + n, 100), "#f8f8f8") for n in range(4)]
    specks = [drawn(shape, (98, 98, 108, 108)) for shape in ("ellipse", "rectangle")]
    images = flats + dots + specks
    assert duplicates(images[::2], [*images[1::2], images[0]]) == [("0", "5")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_of_vectors_only_equal_ones_count(dtype):
    vectors = torch.randn(30, 3, 500, generator=torch.Generator().manual_seed(0)).to(dtype)
    vectors[25], vectors[26] = vectors[3], vectors[4] * 1.01
    catalog = rg.Catalog.from_arrays(vectors)
    report = rg.audit(catalog.select(range(20)), GAME, held_out=catalog.select(range(20, 30)))
    assert report.duplicates == [("3", "25")]


def test_check_fails_only_for_copies_across_splits(root, capsys):
    original = Image.open(root / "train/a/0.png")
    original.save(root / "train/a/again.jpg")
    original.reduce(2).save(root / "train/b/small.jpg")
    assert main(["check", str(root)]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "duplicates: train/a/0.png = train/a/again.jpg = train/b/small.jpg",
        "50 images: 0 unreadable, 0 without a photo, 2 duplicates",
    ]
    Image.open(root / "test/c/0.png").save(root / "train/c/seen.jpg")
    assert main(["check", str(root)]) == 1
    assert "across test and train: test/c/0.png = train/c/seen.jpg" in capsys.readouterr().out


def test_regions_are_compared_by_their_scenes(root):
    Image.open(root / "train/a/0.png").save(root / "test/a/0.png")
    scenes = rg.Catalog.open(root).splits
    train = scenes["train"].regions(range(32), [[0, 0, 50, 50]] * 32)
    test = scenes["test"].regions([0, 1], [[60, 40, 50, 50]] * 2)
    assert rg.audit(train, GAME, held_out=test).duplicates == [(train.keys[0], test.keys[0])]
