"""Reads a pretrained model's preprocessing as options of `Pixels`."""

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import DataError, OptionError, some
from .._text import PathLike, read_lines

Options = dict[str, Any]

# A folder is read by the first of these that it has. transformers looks in the same order.
_FILES = (
    "processor_config.json",
    "preprocessor_config.json",
    "open_clip_config.json",
    "config.json",
)
# Configurations give a filter by Pillow's number for it, or by name.
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_FILTER_NAMES = ("bilinear", "nearest", "lanczos", "bicubic")

_CLIP_COLORS = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# timm and OpenCLIP drop alpha. Hugging Face lays an image on white, which is our default.
_DROP_ALPHA = {"background": None}
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_STEPS = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
_SQUARE = {"default_to_square": True, "resample": 3}
_SHORTER_SIDE = {"default_to_square": False, "resample": 3}
_CLIP = {**_SHORTER_SIDE, **_CLIP_COLORS, "size": 224, "crop_size": 224, "do_center_crop": True}
# Hugging Face's processors that only resize, crop and scale, with what a file may leave out.
_PROCESSORS: dict[str, Options] = {
    "Beit": {**_SQUARE, **_HALVES, "size": 224, "crop_size": 224},
    "Bit": _CLIP,
    "Blip": {**_SQUARE, **_CLIP_COLORS, "size": 384},
    "CLIP": _CLIP,
    "ConvNext": {**_SHORTER_SIDE, **_HALVES, "size": 384, "crop_pct": 0.875},
    "DeiT": {**_SQUARE, **_HALVES, "size": 256, "crop_size": 224, "do_center_crop": True},
    "Siglip": {**_SHORTER_SIDE, **_HALVES, "size": (224, 224)},
    "ViT": {**_SQUARE, **_HALVES, "size": 224, "resample": 2},
}
# Older files name no processor. Hugging Face then picks one by the model's type.
_MODEL_TYPES = {
    "Beit": "beit data2vec-vision",
    "Bit": "bit dinov2 focalnet hiera",
    "Blip": "blip blip-2 instructblip",
    "CLIP": "aimv2 altclip clip git groupvit metaclip_2 xclip",
    "ConvNext": "convnext convnextv2 cvt regnet resnet",
    "DeiT": "deit",
    "Siglip": "paligemma siglip",
    "ViT": "clipseg dinat ijepa swiftformer swin swinv2 vit vit_mae vit_msn",
}
_CONVNEXT_STRETCHES_FROM = 384
_UNDERSTOOD = re.compile(
    "size|crop_size|default_to_square|resample|rescale_factor|image_mean|image_std"
    "|do_(resize|center_crop|rescale|normalize|convert_rgb)|data_format"
    # These act on no pixel.
    "|_.*|.*_type|.*_class|.*_version|(do_)?reduce_labels|return_tensors|device|disable_grouping"
)


def options_of(config: Mapping[str, Any] | PathLike) -> Options:
    source = "the configuration"
    if isinstance(config, str | os.PathLike):
        source, config = _read(Path(config).expanduser())
    if not isinstance(config, Mapping):
        raise OptionError(f"{source} must be a JSON object or a mapping; got {config!r}")
    try:
        return _options(config)
    except KeyError as missing:
        raise OptionError(f"{source} lacks {missing}: it has {some(list(config), 12)}") from None
    except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
        raise OptionError(f"cannot reproduce {source}: {error}") from None


def _read(path: Path) -> tuple[str, Any]:
    if path.is_dir():
        path = next(filter(_describes_images, (path / name for name in _FILES)), path / _FILES[1])
    config = _json(path)
    beside = path.with_name("config.json")
    if path.name in _FILES[:2] and isinstance(config, dict) and beside.exists():
        config = config.get("image_processor", config)
        model = _json(beside)
        if isinstance(config, dict) and isinstance(model, dict) and not _processor_name(config):
            config |= {name: model.get(name) for name in ("model_type", "image_processor_type")}
    return str(path), config


def _describes_images(path: Path) -> bool:
    if path.name == _FILES[0] and path.exists():  # Before transformers 5, it held other settings.
        config = _json(path)
        return isinstance(config, dict) and "image_processor" in config
    return path.exists()


def _json(path: Path) -> Any:
    try:
        return json.loads("\n".join(read_lines(path)))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON: {error}") from None


def _options(config: Mapping[str, Any]) -> Options:
    if "preprocess_cfg" in config:
        size = config.get("model_cfg", {}).get("vision_cfg", {}).get("image_size")
        return _open_clip({"size": size} | dict(config["preprocess_cfg"]))
    if "resize_mode" in config:
        return _open_clip(config)
    timm = config.get("pretrained_cfg") or config.get("data_config") or config
    if "input_size" in timm:
        return _timm(timm)
    if "architectures" in config:
        raise ValueError(f"it describes a model: pass the {_FILES[1]} beside it")
    return _hugging_face(config.get("image_processor", config))


def _timm(config: Mapping[str, Any]) -> Options:
    """Follows timm's `create_transform`, for evaluation."""
    channels, *size = config["input_size"]
    mode = config.get("crop_mode") or "center"
    share = config.get("crop_pct") or 0.875
    resized = [math.floor(side / share) for side in size]
    if channels != 3 or config.get("crop_border_pixels"):
        raise ValueError("it has crop_border_pixels, or an input_size without 3 channels")
    if mode != "squash" and (mode != "center" or size[0] != size[1]):
        raise ValueError(f"crop_mode={mode!r} is not supported at a size of {size}")
    fitting = _fitting(resized if mode == "squash" else resized[0], size)
    colors = {name: config[name] for name in ("mean", "std")}
    return fitting | _filter(config["interpolation"]) | colors | _DROP_ALPHA


def _open_clip(config: Mapping[str, Any]) -> Options:
    size = config["size"]
    mode = config.get("resize_mode", "shortest")
    size = [size, size] if isinstance(size, int) else list(size)
    if mode != "squash" and (mode != "shortest" or size[0] != size[1]):
        raise ValueError(f"resize_mode={mode!r} is not supported at a size of {size}")
    colors = {n: config.get(n, _CLIP_COLORS[f"image_{n}"]) for n in ("mean", "std")}
    fitting = _fitting(size if mode == "squash" else size[0], size)
    return fitting | _filter(config.get("interpolation", "bicubic")) | colors | _DROP_ALPHA


def _hugging_face(given: Mapping[str, Any]) -> Options:
    kind = _processor(given)
    usual = _STEPS | _PROCESSORS.get(kind, {})
    steps = [n for n in given if given[n] and n not in usual and not _UNDERSTOOD.fullmatch(n)]
    if steps:
        raise ValueError(f"{some(steps)} cannot be applied")
    # A null does not stand for the usual value: it turns a step off, or leaves it without a value.
    config = {name: value for name, value in {**usual, **given}.items() if value is not None}
    if not config.get("do_resize"):
        raise ValueError("without do_resize, images keep their own sizes")
    if not kind:
        _require_one_reading(given)

    options = _convnext_fitting(config) if kind == "ConvNext" else _usual_fitting(config)
    if "fit" in options:
        options["center"] = "floor"
    options |= _filter(config["resample"]) if "resample" in config else {"resample": None}
    factor = config["rescale_factor"] if config.get("do_rescale") else 1
    options["max_value"] = round(255 * factor, 12)
    if config.get("do_normalize"):
        options |= {"mean": config["image_mean"], "std": config["image_std"]}
    return options


def _processor_name(config: Mapping[str, Any]) -> str:
    return config.get("image_processor_type") or config.get("feature_extractor_type") or ""


def _processor(config: Mapping[str, Any]) -> str:
    """A key of `_PROCESSORS`, or nothing if neither a processor nor a model is named."""
    named = _processor_name(config)
    model = config.get("model_type")
    if named:
        kind = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", named)
        if kind not in _PROCESSORS:
            raise ValueError(f"{named} has steps of its own. Known are {some(_PROCESSORS, 20)}")
        return kind
    for kind, models in _MODEL_TYPES.items():
        if model in models.split():
            return kind
    if model:
        raise ValueError(f"it has no image_processor_type, and that of {model!r} is not known")
    return ""


def _require_one_reading(given: Mapping[str, Any]) -> None:
    """Refuses what one processor would read differently from another."""
    way_out = "Pass the model's folder, or add its image_processor_type"
    if isinstance(given["size"], int) and "default_to_square" not in given:
        raise ValueError(f"a size of {given['size']} may be a square or a shorter side. {way_out}")
    if given.get("crop_size") and "do_center_crop" not in given:
        raise ValueError(f"it has a crop_size, but does not say whether to crop. {way_out}")


def _usual_fitting(config: Mapping[str, Any]) -> Options:
    resized = _size(config["size"], bool(config.get("default_to_square")))
    size = _size(config["crop_size"], True) if config.get("do_center_crop") else resized
    if isinstance(size, int):
        raise ValueError("without do_center_crop, shortest_edge leaves each image its own shape")
    return _fitting(resized, size)


def _convnext_fitting(config: Mapping[str, Any]) -> Options:
    """Its resizing already gives a square, which `do_center_crop` then cuts once more."""
    side = _size(config["size"], bool(config.get("default_to_square")))
    if not isinstance(side, int):
        raise ValueError("ConvNeXt's size must be a shortest_edge")
    size = _size(config["crop_size"], True) if config.get("do_center_crop") else [side, side]
    if isinstance(size, int) or max(size) > side:
        raise ValueError(f"a crop_size of {size} cannot be cut from {side} pixels")
    if side >= _CONVNEXT_STRETCHES_FROM:
        return _fitting([side, side], size)
    if any((side - length) % 2 for length in size):  # Each cut rounds down by itself.
        raise ValueError(f"cutting to {side} and then to {size} leaves some images off centre")
    return _fitting(int(side / config["crop_pct"]), size)


def _size(given: Any, is_square: bool) -> int | list[int]:
    """A shorter side, or a height and a width."""
    if isinstance(given, int):
        return [given, given] if is_square else given
    if not isinstance(given, Mapping):
        return list(given)
    sides = {name: side for name, side in given.items() if side}
    if sides.keys() == {"shortest_edge"}:
        return int(sides["shortest_edge"])
    if sides.keys() != {"height", "width"}:
        raise ValueError(f"a size of {sides} cannot be applied")
    return [sides["height"], sides["width"]]


def _fitting(resized: int | list[int], size: list[int]) -> Options:
    if resized == size:
        return {"size": size}
    is_implied = size == [resized, resized]  # Cropping resizes to the row's own side by default.
    return {"size": size, "fit": "crop", "resize": None if is_implied else resized}


def _filter(given: Any) -> Options:
    value = getattr(given, "value", given)  # It may be an enum of Pillow's or torchvision's.
    name = _FILTERS.get(value, value)
    if name not in _FILTER_NAMES:
        raise ValueError(f"the filter must be one of {some(_FILTER_NAMES)}; got {given!r}")
    return {"resample": "antialias" if name == "bilinear" else name}
