"""The resizing kernel gives torch's bytes, which earlier releases' caches hold."""

import numpy as np
import pytest
import torch

import refgame as rg
from refgame._images import resize
from refgame._images.resize import Resizer
from refgame._images.row_format import RowFormat

MODES = {"antialias": "bilinear", "bicubic": "bicubic"}
BACKGROUND = (10, 200, 90)


def torchs_row(picture, row_format):
    height, width, top, left = row_format.place(*picture.shape[:2])
    colour = np.broadcast_to(picture, (*picture.shape[:2], 3)).copy()
    batch = torch.from_numpy(colour[None]).permute(0, 3, 1, 2)
    mode = MODES[row_format.resample]
    resized = torch.nn.functional.interpolate(batch, (height, width), mode=mode, antialias=True)
    margin = max(row_format.shape)
    canvas = np.full((height + 2 * margin, width + 2 * margin, 3), BACKGROUND, np.uint8)
    canvas[margin:-margin, margin:-margin] = resized[0].permute(1, 2, 0).numpy()
    shown = canvas[margin + top :, margin + left :][: row_format.height, : row_format.width]
    return shown.transpose(2, 0, 1)


def our_row(picture, row_format, **options):
    rows = np.full((3, *row_format.shape), 77, np.uint8)
    Resizer(row_format, **options).write(rows[1], picture)
    assert (rows[::2] == 77).all()
    return rows[1]


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("resample", MODES)
@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_any_size_gives_torchs_bytes(resample, fit):
    chance, scene = np.random.default_rng(1), noise(300, 300, 3)
    compared = 0
    for _ in range(200):
        height, width = np.geomspace(2, 300, 500)[chance.integers(500, size=2)].astype(int).tolist()
        row_format = RowFormat(*chance.integers(2, 80, 2).tolist(), resample, fit, BACKGROUND)
        placement = row_format.place(height, width)
        if not resize._goes_across_first(resample, height, width, placement):
            continue
        picture = scene[-height:, -width:, : chance.choice([1, 3])]
        expected = torchs_row(picture, row_format)
        assert np.array_equal(our_row(picture, row_format), expected), (picture.shape, row_format)
        compared += 1
    assert compared > 100


@pytest.mark.parametrize("source", [(375, 500), (256, 500), (375, 256), (256, 256), (9, 5000)])
@pytest.mark.parametrize("from_bgr", [False, True])
def test_a_photos_size_gives_torchs_bytes_in_either_order(source, from_bgr):
    picture, row_format = noise(*source, 3), RowFormat(256, 256, "antialias", "stretch", None)
    given = picture[..., ::-1].copy() if from_bgr else picture
    row = our_row(given, row_format, from_bgr=from_bgr)
    assert np.array_equal(row, torchs_row(picture, row_format))


@pytest.mark.parametrize("width", [5, 37, 64])
@pytest.mark.parametrize("spot", [None, (0, 0, 0), (20, 3, 1), (-1, -1, 2)])
def test_one_coloured_pixel_in_a_grey_picture_keeps_its_colour(width, spot):
    picture = noise(45, width, 1).repeat(3, axis=2)
    if spot:
        picture[spot] ^= 128
    row_format = RowFormat(40, 40, "antialias", "stretch", None)
    assert np.array_equal(our_row(picture, row_format), torchs_row(picture, row_format))


def test_no_pixel_outside_a_box_affects_its_crop():
    picture, row_format = noise(90, 120, 3), RowFormat(24, 24, "antialias", "stretch", None)
    boxes = [(0, 0, 90, 120), (7, 11, 50, 33), (89, 119, 1, 1), (30, 40, 24, 24)]
    rows = np.empty((len(boxes), *row_format.shape), np.uint8)
    Resizer(row_format).write_crops(rows, picture, boxes)
    for row, (top, left, height, width) in zip(rows, boxes, strict=True):
        assert np.array_equal(row, torchs_row(picture[top:, left:][:height, :width], row_format))


def test_without_a_compiler_plain_torch_resizes(monkeypatch):
    def refuse(resample):
        raise OSError("no executable memory")

    monkeypatch.setattr(resize, "compile_resize", refuse)
    monkeypatch.setattr(resize, "_kernel", resize._kernel.__wrapped__)
    picture, row_format = noise(50, 70, 1), RowFormat(24, 24, "antialias", "pad", BACKGROUND)
    with pytest.warns(rg.RefgameWarning, match="no executable memory"):
        row = our_row(picture, row_format)
    assert np.array_equal(row, torchs_row(picture, row_format))
