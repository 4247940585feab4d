import io

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from PIL import Image

import refgame as rg
from support.helpers import as_tensor, assert_opencv_pixels, picture
from support.pictures import DECODERS, decode, distance, encode, fitted


@pytest.mark.parametrize("decoder", ["auto", "opencv", "pillow"])
def test_opencv_pixels_are_opencvs_own(catalog, paired_root, decoder, device):
    pixels = rg.Pixels.opencv(28)
    for batch in rg.GameLoader(
        catalog, rg.Game(), 16, pixels=pixels, decoder=decoder, device=device
    ):
        assert_opencv_pixels(batch, paired_root, catalog)


@pytest.mark.parametrize(("decoder", "tolerance"), [("opencv", 1), ("pillow", 0)])
@given(
    source=st.tuples(st.integers(20, 90), st.integers(20, 90)),
    size=st.tuples(st.integers(4, 50), st.integers(4, 50)),
    fit=st.sampled_from(["stretch", "crop", "pad"]),
)
def test_antialiased_pixels_are_pillows(decoder, tolerance, source, size, fit):
    image, pixels = picture("any", source), rg.Pixels(size, fit=fit, background=(10, 200, 90))
    rows, _ = decode([encode(image)], pixels, decoder)
    assert distance(rows, fitted(image, pixels)).max() <= tolerance


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("source", [(1, 300), (300, 1), (1, 1)])
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_one_pixel_wide_images_keep_their_colour(decoder, source, fit):
    image = Image.new("RGB", source, (200, 100, 50))
    rows, _ = decode([encode(image)], rg.Pixels(9, fit=fit), decoder)
    assert rows[0, :, 4, 4].tolist() == [200, 100, 50]


@pytest.mark.dali
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_dali_gives_pillows_picture(fit, device):
    pixels = rg.Pixels((32, 40), fit=fit, background=(10, 200, 90))
    files = [encode(picture("a", size), "JPEG") for size in [(200, 130), (96, 240), (128, 160)]]
    rows, outcome = decode(files, pixels, "dali", device)
    errors = distance(rows, torch.stack([fitted(Image.open(io.BytesIO(f)), pixels) for f in files]))
    assert outcome.fallbacks == 0
    assert errors.mean() < (0.5 if device == "cpu" else 1.5)
    if fit != "pad" and device == "cpu":
        assert errors[..., 1:-1, 1:-1].max() <= 1


@pytest.mark.dali
def test_dali_gives_opencvs_picture():
    data = encode(picture("a", (200, 130)), "JPEG")
    expected = cv2.resize(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR), (48, 48))
    rows, _ = decode([data], rg.Pixels.opencv(48), "dali")
    assert distance(rows, torch.from_numpy(expected).permute(2, 0, 1).flip(0)).max() <= 1


@pytest.mark.parametrize("decoder", DECODERS)
def test_one_damaged_file_fails_alone(decoder, device):
    good = encode(picture("a"))
    start = good.index(b"IDAT") + 4
    damaged = good[:start] + bytes(40) + good[start + 40 :]
    rows, outcome = decode([good, damaged, good], rg.Pixels((40, 48)), decoder, device)
    assert list(outcome.failed) == [1]
    assert torch.equal(rows[0], as_tensor(picture("a")))
    assert torch.equal(rows[2], rows[0])


@pytest.mark.parametrize("decoder", DECODERS)
def test_an_images_pixels_do_not_depend_on_its_neighbours(decoder, device):
    data = encode(picture("a", (200, 130)), "JPEG")
    (alone,), _ = decode([data], rg.Pixels(48), decoder, device)
    together, _ = decode([data] * 16, rg.Pixels(48), decoder, device)
    assert (together == alone).all()
