"""Images of extreme aspect ratios give the right picture, at the cost of an ordinary one."""

import io

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from refgame._images.chain import DecoderChain
from refgame._images.choose import make_decoder
from refgame._images.row_format import RowFormat
from support.helpers import memory_to_spare

DECODERS = ["opencv", "pillow", pytest.param("dali", marks=pytest.mark.dali)]


def png(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def chain(decoder, size, resample, fit):
    row_format = RowFormat(size, size, resample, fit, (0, 0, 0))
    return DecoderChain(make_decoder(decoder, row_format, torch.device("cpu"), 1))


def decoded(decoders, data):
    out = np.zeros((1, *decoders.first.row_format.shape), np.uint8)
    assert not decoders.decode({0: data}, out).failed
    return out[0].transpose(1, 2, 0).astype(int)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("resample", ["antialias", "linear"])
@pytest.mark.parametrize("shape", [(3, 13_001), (17_000, 4)])
def test_a_crop_is_the_middle_of_the_whole_enlarged_picture(decoder, resample, shape):
    picture = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    decoders = chain(decoder, 32, resample, "crop")
    assert decoders.first.row_format.is_sliver(*shape)
    height, width, top, left = decoders.first.row_format.place(*shape)
    if resample == "linear":
        whole = cv2.resize(picture, (width, height))
    else:
        whole = np.asarray(Image.fromarray(picture).resize((width, height), Image.BILINEAR))
    assert np.abs(decoded(decoders, png(picture)) - whole[top:, left:][:32, :32]).max() <= 1


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("resample", ["antialias", "linear"])
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("is_tall", [False, True])
def test_a_line_of_pixels_takes_little_memory(decoder, resample, fit, is_tall):
    colours = np.array([[200, 0, 50], [10, 120, 250], [90, 255, 0]], np.uint8)
    line = colours.repeat(100_000, axis=0)
    data = png(line[:, None] if is_tall else line[None])
    decoders = chain(decoder, 256, resample, fit)
    decoded(decoders, png(np.zeros((300, 300, 3), np.uint8)))  # Starts the libraries' threads.
    with memory_to_spare(200):
        row = decoded(decoders, data)
    row = row if is_tall else row.transpose(1, 0, 2)
    expected = np.zeros((3, 256, 3))
    expected[:, 128 if fit == "pad" else slice(None)] = {
        "stretch": colours[:, None],
        "crop": colours[1],
        "pad": colours,
    }[fit]
    assert np.abs(row[[10, 128, 245]] - expected).max() <= 1


@pytest.mark.parametrize("shape", [(4000, 6000), (100, 20_000), (20_000, 100), (1, 200), (8, 8)])
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_photos_and_panoramas_are_resized_whole(shape, fit):
    assert not RowFormat(128, 128, "antialias", fit, None).is_sliver(*shape)


def test_too_long_a_side_is_refused():
    data, out = png(np.zeros((1, 1_000_001), np.uint8)), np.zeros((1, 3, 8, 8), np.uint8)
    outcome = chain("opencv", 8, "antialias", "crop").decode({0: data}, out)
    assert "a side may have 1,000,000" in outcome.failed[0]
