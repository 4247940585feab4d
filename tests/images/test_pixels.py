import numpy as np
import pytest
import torch

import refgame as rg


def test_equal_options_are_equal_however_they_are_spelled():
    spelled_out = rg.Pixels([64, 64], mean=np.full(3, 0.5), std=torch.ones(3), background=(0, 0, 0))
    assert {rg.Pixels(np.int64(64), mean=0.5, std=1, background=0)} == {spelled_out}


def test_opencv_takes_overrides():
    assert rg.Pixels.opencv(32, color="rgb") == rg.Pixels(
        32, max_value=255, resample="linear", background=None
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "size must be"),
        ({"size": 1.5}, "size must be"),
        ({"size": [64]}, "size takes one value or 2"),
        ({"color": "RGB"}, "color must be one of"),
        ({"dtype": torch.float64}, "dtype must be one of"),
        ({"dtype": torch.uint8, "mean": 0.5}, "uint8 output is always 0 to 255"),
        ({"color": "gray", "mean": (1, 2, 3)}, "mean takes one value"),
        ({"std": (1, 0, 1)}, "std must be above 0"),
        ({"mean": float("nan")}, "mean must be a finite number"),
        ({"max_value": 0}, "max_value must be above 0"),
        ({"background": 256}, "background must be"),
        ({"fit": "cover"}, "fit must be one of"),
        ({"resample": "cubic"}, "resample must be one of"),
        ({"channels_last": "no"}, "channels_last must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.Pixels(**options)
