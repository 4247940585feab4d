"""Reads a pretrained model's preprocessing as options of `Pixels`."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import DataError, OptionError, some
from .._text import PathLike, read_lines

Options = dict[str, Any]

_FILES = ("preprocessor_config.json", "open_clip_config.json", "config.json")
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
_CLIP = {**_CLIP_COLORS, "size": 224, "crop_size": 224, "do_center_crop": True, "is_square": False}
# Hugging Face's processors that only resize, crop and scale, with what a file may leave out.
_PROCESSORS: dict[str, Options] = {
    "Beit": {**_HALVES, "size": 224, "crop_size": 224},
    "Bit": _CLIP,
    "Blip": {**_CLIP_COLORS, "size": 384},
    "CLIP": _CLIP,
    "ConvNext": {**_HALVES, "size": 384, "crop_pct": 0.875, "is_square": False},
    "DeiT": {**_HALVES, "size": 256, "crop_size": 224, "do_center_crop": True},
    "Siglip": {**_HALVES, "size": 224, "is_square": False},
    "ViT": {**_HALVES, "size": 224, "resample": 2},
}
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
        path = next((path / name for name in _FILES if (path / name).exists()), path / _FILES[0])
    try:
        config = json.loads("\n".join(read_lines(path)))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON: {error}") from None
    beside = path.with_name("config.json")
    if path.name == _FILES[0] and beside.exists():
        # Older files name no processor. Hugging Face then picks one by the model's type.
        with suppress(TypeError, KeyError):
            config = {"model_type": _read(beside)[1]["model_type"]} | config
    return str(path), config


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
        raise ValueError(f"it describes a model: pass the {_FILES[0]} beside it")
    return _hugging_face(config.get("image_processor", config))


def _timm(config: Mapping[str, Any]) -> Options:
    """Follows timm's `create_transform`, for evaluation."""
    channels, *size = config["input_size"]
    mode, share = config.get("crop_mode") or "center", config.get("crop_pct") or 0.875
    resized = [math.floor(side / share) for side in size]
    if channels != 3 or config.get("crop_border_pixels"):
        raise ValueError("it has crop_border_pixels, or an input_size without 3 channels")
    if mode != "squash" and (mode != "center" or size[0] != size[1]):
        raise ValueError(f"crop_mode={mode!r} is not supported at a size of {size}")
    fitting = _fitting(resized if mode == "squash" else resized[0], size)
    colors = {name: config[name] for name in ("mean", "std")}
    return fitting | _filter(config["interpolation"]) | colors | _DROP_ALPHA


def _open_clip(config: Mapping[str, Any]) -> Options:
    size, mode = config["size"], config.get("resize_mode", "shortest")
    size = [size, size] if isinstance(size, int) else list(size)
    if mode != "squash" and (mode != "shortest" or size[0] != size[1]):
        raise ValueError(f"resize_mode={mode!r} is not supported at a size of {size}")
    colors = {n: config.get(n, _CLIP_COLORS[f"image_{n}"]) for n in ("mean", "std")}
    fitting = _fitting(size if mode == "squash" else size[0], size)
    return fitting | _filter(config.get("interpolation", "bicubic")) | colors | _DROP_ALPHA


def _hugging_face(given: Mapping[str, Any]) -> Options:
    named = given.get("image_processor_type") or given.get("feature_extractor_type") or ""
    kind = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", named)
    kind = kind or next((k for k in _PROCESSORS if k.lower() == given.get("model_type")), "")
    if kind and kind not in _PROCESSORS:
        raise ValueError(f"{named} has steps of its own. These are known: {some(_PROCESSORS, 20)}")
    usual = _PROCESSORS.get(kind, {"is_square": not given.get("do_center_crop")})
    config = usual | {name: value for name, value in given.items() if value is not None}
    steps = [n for n in given if given[n] and n not in usual and not _UNDERSTOOD.fullmatch(n)]
    if steps:
        raise ValueError(f"{some(steps)} cannot be applied")
    if not config.get("do_resize", True):
        raise ValueError("with do_resize=False, images keep their own sizes")

    is_square = bool(config.get("default_to_square", config.get("is_square", True)))
    resized = _size(config["size"], is_square)
    size = _size(config["crop_size"], True) if config.get("do_center_crop") else resized
    if kind == "ConvNext" and isinstance(resized, int) and resized == size:
        size = [resized, resized]
        resized = int(resized / config["crop_pct"]) if resized < 384 else size
    if isinstance(size, int):
        raise ValueError("without do_center_crop, shortest_edge leaves each image its own shape")

    options = _fitting(resized, size) | {"resample": None}
    if kind or "resample" in config:
        options |= _filter(config.get("resample", 3))
    if "fit" in options:
        options["center"] = "floor"
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    options["max_value"] = round(255 * factor, 12)
    if config.get("do_normalize", True):
        options |= {"mean": config["image_mean"], "std": config["image_std"]}
    return options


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
    return {"size": size, "fit": "crop", "resize": None if [resized] * 2 == size else resized}


def _filter(given: Any) -> Options:
    value = getattr(given, "value", given)  # It may be an enum of Pillow's or torchvision's.
    name = _FILTERS.get(value, value)
    if name not in _FILTER_NAMES:
        raise ValueError(f"the filter must be one of {some(_FILTER_NAMES)}; got {given!r}")
    return {"resample": "antialias" if name == "bilinear" else name}
