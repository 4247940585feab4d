import hashlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

import refgame as rg
from refgame._kernels.augmenting import Params
from refgame._kernels.choose import make_fast_kernel
from support.helpers import assert_uniform
from support.kernels import (
    EVERYTHING,
    HOST,
    assert_equals_plain_torch,
    drawn,
    every_augmented_pixels,
    named,
    run,
)

FIELDS = len(Params._fields)


def sigmas_of(taps):
    return (-0.5 / (taps[:, 1] / taps[:, 0]).double().log()).sqrt()


@pytest.mark.parametrize(("size", "window"), [((224, 224), 23), ((128, 150), 13), ((2, 5), 3)])
def test_blur_equals_opencvs_with_simclrs_window(size, window):
    pixels = rg.Pixels(size, max_value=255, augment=rg.Augment(blur=0.5))
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    row, draws = torch.from_numpy(image).permute(2, 0, 1), drawn(pixels, 10)
    results = run(make_fast_kernel(pixels, HOST, 2), row[None], [0] * 10, draws)
    sigmas = sigmas_of(draws[:, FIELDS:]).tolist()
    assert draws.shape[1] == FIELDS + window // 2 + 1
    assert min(sigmas) == 0 < max(sigmas)
    for got, sigma in zip(results, sigmas, strict=True):
        if sigma:
            expected = cv2.GaussianBlur(image.astype("f8"), (window, window), sigma)
            assert np.abs(got.permute(1, 2, 0).numpy() - expected).max() < 1e-3
        else:
            assert torch.equal(got, row.float())


def test_the_probability_and_the_range_hold():
    taps = drawn(rg.Pixels(augment=rg.Augment(blur=0.25, sigma=(1, 3))), 20_000)[:, FIELDS:]
    sigmas = sigmas_of(taps).numpy()
    assert (sigmas > 0).mean() == pytest.approx(0.25, abs=0.01)
    assert_uniform((sigmas[sigmas > 0] - 1) // 0.25, 8)


def test_blur_leaves_the_other_draws_and_keeps_its_own_in_every_release():
    draws = drawn(rg.Pixels(64, augment=replace(EVERYTHING, blur=0.5)), 50)
    assert torch.equal(draws[:, :FIELDS], drawn(rg.Pixels(64, augment=EVERYTHING), 50))
    rounded = (draws[:, FIELDS:].double() * 1000).round().long()
    assert hashlib.sha256(str(rounded.tolist()).encode()).hexdigest()[:12] == "ab27703135be"


def test_all_kernels_give_the_same_bits(device):
    larger = rg.Pixels((41, 70), augment=EVERYTHING)
    for pixels in [*list(every_augmented_pixels())[::2], larger]:
        blurred = replace(pixels, augment=replace(pixels.augment, blur=0.6))
        assert_equals_plain_torch(make_fast_kernel(blurred, named(device), threads=2))


def test_a_packed_row_is_blurred_as_it_unpacks():
    images = np.random.default_rng(0).integers(0, 256, (4, 40, 48, 3), np.uint8)

    def batch(arrays, **options):
        pixels = rg.Pixels((40, 48), dtype=torch.uint8, **options)
        game = rg.Game(distractors="any")
        return rg.GameLoader(rg.Catalog.from_arrays(arrays), game, 4, pixels=pixels).batch(0)

    plain, augment = batch(images, packed=True), rg.Augment(blur=1, crop=(0.2, 1))
    unpacked = plain.sender[plain.info["sender_index"].argsort()].permute(0, 2, 3, 1).cpu().numpy()
    expected = batch(unpacked, augment=augment).candidates
    assert torch.equal(batch(images, packed=True, augment=augment).candidates, expected)


def test_a_single_line_cannot_be_blurred():
    with pytest.raises(rg.OptionError, match="blur needs a size of 2 or more"):
        rg.Pixels((1, 8), augment=rg.Augment(blur=1))
