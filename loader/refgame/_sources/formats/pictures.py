"""Turns what a data set gives as an image into an image file, so that all decode alike."""

import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from PIL.ImageFile import ImageFile as OpenedPicture

from ..._errors import DataError
from ..._images.failures import Unreadable
from ..._images.whole import whole_picture
from ..storage.walk import is_image

ImageFile = bytes | Path
# Resizing can leave floats this far outside 0 to 1.
_SLACK = 0.02
_SMALLEST_SIDE = 8
_SMALLEST_FILE = 60  # Fewer bytes are a label or a name.
_CHANNELS = (1, 3, 4)
_TO_OPENCV = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}


def image_fields(fields: Mapping[str, Any]) -> list[str]:
    """Those that are most surely images. Beside a picture, a path is a text."""
    sureness = {name: _sureness(value) for name, value in fields.items()}
    most = max(sureness.values(), default=0)
    return [name for name in fields if most and sureness[name] == most]


def _sureness(value: Any) -> int:
    """From 0 for what is no image, to 4 for a picture."""
    if isinstance(value, Image.Image) or is_undecoded(value):
        return 4
    if getattr(value, "ndim", 0) >= 2:  # A small array may be boxes or attributes.
        return 4 if sorted(value.shape)[-2] >= _SMALLEST_SIDE else 3
    if isinstance(value, bytes | bytearray | memoryview):
        return 2 if len(value) >= _SMALLEST_FILE else 0
    if isinstance(value, str | os.PathLike) and is_image(os.fspath(value)):
        return 2 if os.path.isabs(value) or os.path.isfile(value) else 1
    return 0


def is_undecoded(value: Any) -> bool:
    """Whether it is an image as Hugging Face stores it."""
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def load_upright_on_white(path: str) -> Image.Image:
    """The picture as `Catalog.open` shows it by default."""
    try:
        return whole_picture(Path(path).read_bytes())
    except Unreadable as error:
        raise OSError(str(error)) from error


def close_when_dropped(value: Any) -> None:
    """Pillow closes a file that it has opened only on loading the picture."""
    if isinstance(value, OpenedPicture) and value.filename and value.fp:
        weakref.finalize(value, value.fp.close)


def as_file(value: Any) -> ImageFile:
    """Pixels are wrapped without compression, which costs about as much as copying them."""
    if is_undecoded(value):
        value = value["bytes"] or value["path"]
    if value is None:
        raise OSError("the data set gives None for it")
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Image.Image):
        return _unread_file(value) or _from_picture(value)
    if isinstance(value, torch.Tensor):
        wide = value.float() if value.dtype == torch.bfloat16 else value
        return _from_array(wide.numpy(force=True), prefers_planes=True)
    return _from_array(np.asarray(value), prefers_planes=False)


def contents(file: ImageFile) -> bytes:
    return file.read_bytes() if isinstance(file, Path) else file


def _unread_file(picture: Any) -> bytes | None:
    """The file behind a picture that is opened but not yet loaded, to decode it in parallel."""
    is_unread = getattr(picture, "tile", None) and picture.fp and not picture.tell()
    if not is_unread or picture.format not in ("JPEG", "PNG") or picture.decoderconfig:
        return None
    picture.fp.seek(0)
    return bytes(picture.fp.read())


def _from_picture(picture: Image.Image) -> bytes:
    if "exif" in picture.info and picture.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
        if not isinstance(picture, OpenedPicture):
            raise DataError(
                "its picture still has an EXIF orientation, but may have been turned since it was "
                "opened. If not, let the data set or image= give ImageOps.exif_transpose(picture). "
                "If so, give np.asarray(picture)"
            )
        picture = ImageOps.exif_transpose(picture)
    if picture.mode == "F":
        return _from_array(np.asarray(picture), prefers_planes=False)
    if picture.mode.startswith("I"):
        levels = np.asarray(picture)
        if levels.min() < 0 or levels.max() > np.iinfo(np.uint16).max:
            raise DataError(
                f"a picture of mode {picture.mode} must have levels from 0 to 65535; got "
                f"{levels.min()} to {levels.max()}. Pass image= with a function that scales them"
            )
        return _from_array(levels.astype(np.uint16), prefers_planes=False)
    has_alpha = picture.mode in ("RGBA", "RGBa", "LA", "PA") or "transparency" in picture.info
    mode = "RGBA" if has_alpha else "RGB"
    return _from_array(np.asarray(picture.convert(mode)), prefers_planes=False)


def _from_array(array: NDArray[Any], prefers_planes: bool) -> bytes:
    if array.ndim == 1 and array.dtype == np.uint8:  # As `torchvision.io.read_file` gives it.
        return array.tobytes()
    pixels = array[..., None] if array.ndim == 2 else array
    if array.ndim == 3 and array.shape[0] in _CHANNELS:
        is_planes = prefers_planes or array.shape[2] not in _CHANNELS
        pixels = array.transpose(1, 2, 0) if is_planes else array
    is_shaped = pixels.ndim == 3 and pixels.shape[2] in _CHANNELS and pixels.size
    if not is_shaped or array.dtype.kind not in "biuf":
        raise DataError(
            f"an image needs the shape [H,W], [H,W,C] or [C,H,W] with 1, 3 or 4 channels; got "
            f"{array.dtype} of shape {list(array.shape)}. Pass image= to choose another field, or "
            "give rows that are no images to Catalog.from_arrays"
        )
    levels = np.ascontiguousarray(_levels(pixels))
    if levels.shape[2] in _TO_OPENCV:
        levels = cv2.cvtColor(levels, _TO_OPENCV[levels.shape[2]])
    if levels.dtype == np.uint8 and levels.shape[2] < 4:
        return cv2.imencode(".bmp", levels)[1].tobytes()
    return cv2.imencode(".png", levels, [cv2.IMWRITE_PNG_COMPRESSION, 0])[1].tobytes()


def _levels(pixels: NDArray[Any]) -> NDArray[Any]:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype.kind in "iu" and low >= 0 and high <= 255:
        return pixels.astype(np.uint8)
    if pixels.dtype.kind in "bf" and low >= -_SLACK and high <= 1 + _SLACK:
        return np.asarray(np.rint(pixels.astype(np.float32).clip(0, 1) * 255), np.uint8)
    raise DataError(
        f"pixels must be whole numbers from 0 to 255, or floats from 0 to 1; got {pixels.dtype} "
        f"from {low:.3g} to {high:.3g}. If they are normalised, take Normalize out of the data "
        "set's transform, and give its mean and std to Pixels"
    )
