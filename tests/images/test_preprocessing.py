"""Filters, crops, and configurations by the conventions of transformers 5.27 and timm 1.0."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import refgame as rg
from refgame._pixels import parse_pixels, row_format
from support.helpers import as_tensor
from support.pictures import DECODERS, decode, distance, encode
from support.serving import service

FILTERS = {name: Image.Resampling[name.upper()] for name in ("bicubic", "lanczos", "nearest")}


def stripes(height, width):
    """Hard edges, on which the filters differ most."""
    levels = np.random.default_rng(0).integers(0, 2, (height // 3 + 1, width // 3 + 1, 3), np.uint8)
    return Image.fromarray(255 * levels.repeat(3, 0).repeat(3, 1)[:height, :width])


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("resample", FILTERS)
def test_each_filter_is_pillows_with_any_decoder(decoder, resample):
    images = [stripes(*size) for size in ((150, 100), (100, 150), (40, 30), (200, 70), (64, 90))]
    pixels = rg.Pixels(64, resample=resample)
    rows, outcome = decode(list(map(encode, images)), pixels, decoder)
    expected = [as_tensor(image.resize((64, 64), FILTERS[resample])) for image in images]
    assert distance(rows, torch.stack(expected)).max() <= (2 if resample == "bicubic" else 0)
    assert outcome.fallbacks == (5 if decoder == "dali" else 0)


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize(
    ("options", "resized", "corner"),
    [
        ({"resize": 40}, (55, 40), (12, 4)),
        ({"resize": 40, "center": "floor"}, (55, 40), (11, 4)),
        ({"resize": (36, 33)}, (33, 36), (0, 2)),
    ],
)
def test_an_image_is_resized_and_then_cut(decoder, options, resized, corner):
    image, pixels = stripes(100, 139), rg.Pixels(32, fit="crop", **options)
    expected = image.resize(resized, Image.Resampling.BILINEAR)
    expected = as_tensor(expected.crop((*corner, corner[0] + 32, corner[1] + 32)))
    assert distance(decode([encode(image)], pixels, decoder)[0], expected)[..., 1:].max() <= 1
    arrays = rg.Catalog.from_arrays(np.array(image)[None])
    assert distance(arrays.load(pixels, device="cpu") * 255, expected).max() <= 1.01
    assert row_format(parse_pixels(str(row_format(pixels)))) == row_format(pixels)


@pytest.mark.parametrize("resample", FILTERS)
def test_a_sliver_keeps_its_filter(resample):
    image = stripes(3, 5000)
    rows, _ = decode([encode(image)], rg.Pixels(64, fit="crop", resample=resample), "opencv")
    whole = image.resize((106_666, 64), FILTERS[resample])
    assert distance(rows, as_tensor(whole.crop((53_301, 0, 53_365, 64)))).max() <= 2


COLORS = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
HUGGING_FACE = {f"image_{name}": values for name, values in COLORS.items()}
TIMM = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95, **COLORS}
CUT = {"size": 224, "resample": "bicubic", "fit": "crop", "center": "floor"}
DINO = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 256}, **HUGGING_FACE}

CROP = {"do_center_crop": True, "crop_size": 224}
UNNAMED = {"size": 224, "crop_size": 224, "resample": 3, **HUGGING_FACE}


def named(kind, **config):
    return {"feature_extractor_type": f"{kind}FeatureExtractor", **HUGGING_FACE, **config}


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (DINO, {**CUT, "resize": 256}),
        (DINO | {"do_pad": None, "do_rescale": False}, {**CUT, "resize": 256, "max_value": 255}),
        (named("CLIP", size=224, crop_size=224), CUT),
        (UNNAMED | {"size": {"shortest_edge": 224}, "do_center_crop": True}, CUT),
        (named("Siglip"), {"size": 224, "resample": "bicubic"}),
        (named("ConvNext", size=256, **CROP), {**CUT, "resize": 292}),
        (named("ConvNext", size=400, **CROP), {**CUT, "resize": (400, 400)}),
        (DINO | {"do_rescale": None}, {**CUT, "resize": 256, "max_value": 255}),
        (named("ViT", size=96), {"size": 96}),
        (
            named("ViT", size={"height": 8, "width": 9}, resample=0),
            {"size": (8, 9), "resample": "nearest"},
        ),
        (named("DeiT"), {**CUT, "resize": (256, 256)}),
        (named("ConvNext", size=224, crop_pct=0.9), {**CUT, "resize": 248}),
        (named("ConvNext", size=384), {"size": 384, "resample": "bicubic"}),
        (
            {"pretrained_cfg": TIMM | {"test_input_size": [3, 8, 8]}},
            {**CUT, "resize": 235, "center": "round"},
        ),
        (TIMM | {"crop_mode": "squash", "crop_pct": 1.0}, {"size": 224, "resample": "bicubic"}),
        (
            {"model_cfg": {"vision_cfg": {"image_size": 224}}, "preprocess_cfg": COLORS},
            {**CUT, "center": "round"},
        ),
    ],
)
def test_configurations_give_their_own_steps(config, options, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")
    background = 255 if "image_mean" in config else None
    expected = rg.Pixels(**options, **COLORS, background=background, dtype=torch.float16)
    for given in (config, tmp_path, str(tmp_path / "config.json")):
        assert rg.Pixels.from_config(given, dtype=torch.float16) == expected


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (DINO | {"do_pad": True}, "'do_pad' cannot be applied"),
        (DINO | {"crop_pct": 0.9}, "'crop_pct' cannot be applied"),
        (DINO | {"do_resize": False}, "keep their own sizes"),
        (DINO | {"do_center_crop": False}, "its own shape"),
        (DINO | {"size": {"shortest_edge": 800, "longest_edge": 1333}}, "longest_edge"),
        (DINO | {"size": 200}, "too small to cut"),
        (DINO | {"resample": 4}, "the filter must be"),
        (DINO | {"image_mean": None}, "lacks 'image_mean'"),
        (UNNAMED | CROP, "a square or a shorter side"),
        (UNNAMED | {"size": [256, 256]}, "whether to crop"),
        (UNNAMED | {"model_type": "levit"}, "that of 'levit' is not known"),
        (named("ConvNext", size=200, **CROP), "cannot be cut from 200"),
        (named("ConvNext", size=255, **CROP), "off centre"),
        (named("Detr"), "DetrFeatureExtractor has steps of its own"),
        (TIMM | {"crop_mode": "border"}, "crop_mode='border'"),
        ({"architectures": ["Dinov2Model"]}, "pass the preprocessor_config.json"),
        ({"mean": 1}, "cannot be applied"),
        ({}, "lacks 'size'"),
        ([1], "must be a JSON object"),
    ],
)
def test_a_step_that_cannot_be_reproduced_is_refused(config, message):
    with pytest.raises(rg.OptionError, match=message):
        rg.Pixels.from_config(config)


def test_an_array_of_the_rows_own_size_is_resized_too():
    image, pixels = stripes(32, 32), rg.Pixels(32, fit="crop", resize=64, dtype=torch.uint8)
    expected = as_tensor(image.resize((64, 64), Image.Resampling.BILINEAR))[:, 16:48, 16:48]
    got = rg.Catalog.from_arrays(np.array(image)[None]).load(pixels, device="cpu")
    assert distance(got, expected).max() <= 1


def test_a_service_tells_a_resized_crop_from_a_plain_one(paired_root, catalog):
    formats = ["--pixels=16,fit=crop,resize=20,center=floor,resample=bicubic"]
    formats += ["--pixels=16,fit=crop,resample=bicubic"]
    with service(f"toy={paired_root}", *formats) as running:
        remote = rg.Catalog.connect(running.wait().url, "toy", cache_dir=None)
        for text in formats:
            pixels = parse_pixels(text.removeprefix("--pixels="))
            assert torch.equal(remote.load(pixels), catalog.load(pixels))
        assert b"resize=20, center=&#x27;floor&#x27;" in running.request("/")[2]


def test_a_file_without_a_processors_name_takes_its_models(tmp_path):
    (path := tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"size": [8, 8], **HUGGING_FACE})
    )
    with pytest.raises(rg.OptionError, match="neither a filter nor a processor"):
        rg.Pixels.from_config(path)
    assert rg.Pixels.from_config(path, resample="bicubic").resample == "bicubic"
    (tmp_path / "config.json").write_text('{"model_type": "vit"}')
    assert rg.Pixels.from_config(path) == rg.Pixels(8, **COLORS)


@pytest.mark.parametrize(("model", "resize"), [("resnet", 256), ("dinov2", None)])
def test_a_models_type_tells_its_processor(tmp_path, model, resize):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(UNNAMED))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model}))
    assert rg.Pixels.from_config(tmp_path) == rg.Pixels(**CUT, **COLORS, resize=resize)


def test_a_whole_processors_file_comes_first_if_it_tells_of_images(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(named("ViT", size=8)))
    for settings, size in [({"image_processor": DINO}, 224), ({"patch_size": 14}, 8)]:
        (tmp_path / "processor_config.json").write_text(json.dumps(settings))
        assert rg.Pixels.from_config(tmp_path).size == (size, size)


def test_null_turns_a_step_off():
    pixels = rg.Pixels.from_config(DINO | {"do_normalize": None})
    assert pixels == rg.Pixels(**CUT, resize=256)


def test_resize_needs_a_crop():
    with pytest.raises(rg.OptionError, match="needs fit='crop'"):
        rg.Pixels(32, resize=40)
