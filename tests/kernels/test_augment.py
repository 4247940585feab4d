import colorsys
import hashlib
import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance

import refgame as rg
from refgame import _compiler as compiler
from refgame._kernels.augmenting import Params
from refgame._kernels.choose import make_fast_kernel
from refgame._kernels.cpu import launch
from refgame._runtime import buffers
from support.helpers import as_tensor, assert_same_batches, assert_uniform, picture
from support.kernels import (
    DTYPES,
    EVERYTHING,
    HOST,
    assert_equals_plain_torch,
    drawn,
    every_augmented_pixels,
    named,
    run,
)

PICTURE = picture("augment", (24, 30))


def augmented(size=(24, 30), count=12, **options):
    """Each output with its parameters."""
    pixels = rg.Pixels(size, max_value=255, augment=rg.Augment(stored_size=(24, 30), **options))
    params, slots = drawn(pixels, count), torch.zeros(count, dtype=torch.int64)
    images = run(make_fast_kernel(pixels, HOST, 1), as_tensor(PICTURE)[None], slots, params)
    return [(image, Params(*row.tolist())) for image, row in zip(images, params, strict=True)]


@pytest.mark.parametrize("size", [(16, 19), (40, 33)])
def test_crop_and_flip_equal_torchs_interpolation(size):
    for image, p in augmented(size, 40, crop=(0.01, 1), flip=0.5):
        crop = as_tensor(PICTURE.crop((p.left, p.top, p.right + 1, p.bottom + 1))).float()
        expected = torch.nn.functional.interpolate(crop[None], size, mode="bilinear")[0]
        expected = expected.flip(2) if p.x_step < 0 else expected
        torch.testing.assert_close(image, expected, rtol=0, atol=0.01)


def test_a_flip_alone_is_exact():
    ((image, _),) = augmented(count=1, flip=1)
    assert torch.equal(image, as_tensor(PICTURE.transpose(Image.Transpose.FLIP_LEFT_RIGHT)).float())


@pytest.mark.parametrize(
    ("name", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_colour_changes_equal_pillows(name, enhancer):
    for image, p in augmented(**{name: 0.9}):
        expected = as_tensor(enhancer(PICTURE).enhance(getattr(p, name)))
        assert (image - expected).abs().max() <= 1.5


def test_contrast_pivots_on_the_brightened_crop():
    for image, p in augmented(crop=(0.1, 0.3), brightness=0.9, contrast=0.9):
        crop = PICTURE.crop((p.left, p.top, p.right + 1, p.bottom + 1))
        crop = ImageEnhance.Brightness(crop.resize((30, 24), Image.Resampling.BILINEAR))
        expected = ImageEnhance.Contrast(crop.enhance(p.brightness)).enhance(p.contrast)
        assert (image - as_tensor(expected)).abs().mean() < 2


def test_hue_equals_a_turn_in_hsv():
    colors = [colorsys.rgb_to_hsv(*color) for color in np.array(PICTURE, float).reshape(-1, 3)]
    for image, p in augmented(hue=0.5):
        expected = torch.tensor(
            [colorsys.hsv_to_rgb((h + p.hue / 6) % 1, s, v) for h, s, v in colors]
        )
        assert (image.flatten(1).T - expected).abs().max() < 0.01


def test_greyscale_equals_pillows():
    results = augmented(gray=0.5)
    assert {p.gray for _, p in results} == {0, 1}
    for image, p in results:
        assert (image - as_tensor(PICTURE.convert("L") if p.gray else PICTURE)).abs().max() <= 0.51


def test_crops_are_distributed_as_torchvisions():
    chance, expected = random.Random(0), []
    while len(expected) < 20_000:
        area = 160 * 120 * chance.uniform(0.08, 1)
        ratio = math.exp(chance.uniform(math.log(3 / 4), math.log(4 / 3)))
        width, height = round((area * ratio) ** 0.5), round((area / ratio) ** 0.5)
        if width <= 160 and height <= 120:
            expected.append(
                (chance.randint(0, 160 - width), chance.randint(0, 120 - height), width)
            )
    p = Params(*drawn(rg.Pixels((120, 160), augment=rg.Augment(crop=(0.08, 1))), 20_000).T)
    got = torch.stack([p.left, p.top, p.right - p.left + 1], dim=1)
    shares = torch.linspace(0.1, 0.9, 9)
    quantiles = [v.quantile(shares, dim=0) for v in (got, torch.tensor(expected).float())]
    torch.testing.assert_close(*quantiles, rtol=0, atol=2)


def test_probabilities_and_ranges_hold():
    augment = rg.Augment(flip=0.5, jitter=0.5, gray=0.5, brightness=2, hue=0.25)
    p = Params(*drawn(rg.Pixels(augment=augment), 20_000).numpy().T)
    assert_uniform((p.x_step < 0) + 2 * (p.hue != 0) + 4 * p.gray, 8)
    assert_uniform(p.brightness[p.hue != 0] // 0.5, 6)
    assert_uniform(p.hue[p.hue != 0] // 0.5, 6)


def test_a_seed_gives_the_same_parameters_in_every_release():
    rounded = (drawn(rg.Pixels(16, augment=EVERYTHING), 50).double() * 1000).round().long()
    assert hashlib.sha256(str(rounded.tolist()).encode()).hexdigest()[:12] == "f7532f10c071"


def test_all_kernels_give_the_same_bits(device):
    for pixels in every_augmented_pixels():
        assert_equals_plain_torch(make_fast_kernel(pixels, named(device), threads=2))


@pytest.mark.parametrize("is_portable", [False, True])
@pytest.mark.parametrize(
    ("stored", "width"),
    [(15, 16), (16, 4), (17, 80), (127, 32), (128, 32), (129, 32), (147, 37), (4096, 1025)],
)
def test_every_way_to_read_a_line_gives_the_same_bits(stored, width, is_portable, monkeypatch):
    monkeypatch.setattr(launch, "compile_kernel", launch.compile_kernel.__wrapped__)
    if is_portable:
        monkeypatch.setattr(compiler, "_x86_has", lambda feature: False)
    # The widest crops spread their samples the most.
    for crop in (None, (0.9, 1), (0.1, 1)):
        shape = {"stored_size": (2, stored), "ratio": (stored / 4, stored)}
        augment = rg.Augment(crop=crop, flip=0.5, hue=0.5, **shape)
        pixels = rg.Pixels((3, width), augment=augment)
        assert_equals_plain_torch(make_fast_kernel(pixels, HOST, threads=1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_streamed_output_has_the_same_bits(dtype, monkeypatch):
    monkeypatch.setattr(launch, "_STREAM_FROM_BYTES", 0)
    monkeypatch.setattr(buffers, "_SMALLEST_LEASE", 0)  # Only leased memory is aligned.
    # Many output lines from one stored line, and stored lines that are passed over.
    for lines, steps, options in (
        (5, {}, {"color": "bgr"}),
        (150, {}, {"channels_last": True}),
        (30, {"blur": 0.5} if dtype.is_floating_point else {"gray": 0.5}, {}),
    ):
        augment = rg.Augment(stored_size=(lines, 70), crop=(0.1, 1), flip=0.5, **steps)
        pixels = rg.Pixels((23, 64), dtype=dtype, augment=augment, **options)
        assert launch.can_stream(pixels)
        assert_equals_plain_torch(make_fast_kernel(pixels, HOST, threads=2))


PIXELS = rg.Pixels(16, augment=replace(EVERYTHING, blur=0.5))


@pytest.mark.parametrize("distractors", ["classes", "batch"])
def test_augmentation_follows_the_game_and_not_the_batch(paired_root, distractors, device):
    game, runs = rg.Game(sender="photo", distractors=distractors), []
    for batch_size, memory, where in ((30, None, "cpu"), (7, 20_000, device)):
        catalog = rg.Catalog.open(paired_root, memory=memory)
        loader = rg.GameLoader(
            catalog, game, batch_size, pixels=PIXELS, device=where, decoder="opencv"
        )
        pooled = distractors == "batch"
        pairs = [(b.sender, b.candidates[b.target] if pooled else b.candidates) for b in loader]
        runs.append([torch.cat(images).cpu() for images in zip(*pairs, strict=True)])
    assert all(map(torch.equal, *runs))


def test_players_slots_and_epochs_get_their_own_draws():
    catalog = rg.Catalog.from_arrays(np.stack([np.array(PICTURE)] * 4))
    loader = rg.GameLoader(catalog, rg.Game(distractors="any"), 4, pixels=PIXELS)
    batches = [loader.batch(0, epoch=epoch) for epoch in range(2)]
    images = torch.cat([part.flatten(0, -4) for b in batches for part in (b.sender, b.candidates)])
    assert len(images.unique(dim=0)) == 40


def test_a_transform_gets_each_players_images(catalog):
    def loader(transform):
        pixels = rg.Pixels(16, augment=rg.Augment(transform=transform))
        return rg.GameLoader(catalog, rg.Game(), 8, pixels=pixels, sender_pixels=rg.Pixels(16))

    expected = (b._replace(candidates=-b.candidates[..., :4]) for b in loader(None))
    assert_same_batches(loader(lambda images: -images[:, :, :, :4]), expected)
    with pytest.raises(rg.OptionError, match=r"a tensor of 32 images; got \[3, 16, 16\]"):
        loader(lambda images: images[0]).batch(0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": 0.5}, r"crop must be \(low, high\)"),
        ({"crop": (0.5, 1.5)}, "crop must be"),
        ({"ratio": (2, 1)}, "ratio must be"),
        ({"flip": True}, "flip must be"),
        ({"gray": 2}, "gray must be a probability"),
        ({"contrast": -1}, "must not be negative"),
        ({"hue": 0.6}, "hue must be at most 0.5"),
        ({"blur": 2}, "blur must be a probability"),
        ({"sigma": (0, 1)}, r"sigma must be \(low, high\)"),
        ({"stored_size": 3}, "stored width of 4"),
        ({"transform": "blur"}, "must be callable"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.Pixels(augment=rg.Augment(**options))
