"""Picks a decoder, and checks one against the reference pixels."""

import importlib.util
from typing import Literal, get_args

import numpy as np
import torch

from .._arrays import Floats
from .._errors import BackendError, warn
from .decoder import Decoder, sample_jpeg
from .header import probe
from .opencv import OpenCVDecoder
from .pillow import PillowDecoder
from .row_format import RowFormat

DecoderName = Literal["auto", "dali", "opencv", "pillow"]
DECODERS: tuple[DecoderName, ...] = get_args(DecoderName)

# Wide enough for nvJPEG's own rounding, and far below a swapped, shifted or stale picture.
MOST_MEAN_ERROR = 1.5


def has_dali() -> bool:
    return bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"))


def require_decoder(name: str) -> None:
    if name == "dali" and not has_dali():
        raise BackendError(
            "decoder='dali' needs NVIDIA DALI: install refgame's extra dali-cuda12 or dali-cuda13"
        )


def make_decoder(
    name: DecoderName, row_format: RowFormat, device: torch.device, threads: int
) -> Decoder:
    # Only OpenCV gives its own resampling bit for bit, and DALI lacks Pillow's other filters.
    suits_dali = device.type == "cuda" and row_format.resample == "antialias" and has_dali()
    if name == "pillow":
        return PillowDecoder(row_format)
    if name == "dali" or (name == "auto" and suits_dali):
        require_decoder(name)
        try:
            return _checked_dali(row_format, device, threads)
        except Exception as error:  # A broken CUDA installation raises many kinds.
            if name == "dali":
                raise BackendError(f"DALI does not work on {device}: {error}") from error
            warn(f"decoding with OpenCV, as DALI does not work on {device}: {error}")
    return OpenCVDecoder(row_format)


def pixel_errors(decoder: Decoder) -> Floats:
    """How many grey levels each value of a test picture is off from the reference."""
    row_format = decoder.row_format
    data = sample_jpeg(row_format)
    got, expected = np.zeros((2, 1, *row_format.shape), np.uint8)
    refused = decoder.decode({0: probe(data)}, got)
    if refused:
        raise BackendError(f"it cannot decode a plain JPEG: {refused[0]}")
    # Each library is checked by another.
    reference = OpenCVDecoder if isinstance(decoder, PillowDecoder) else PillowDecoder
    reference(row_format).decode({0: probe(data)}, expected)
    errors: Floats = np.abs(got.astype(np.float64) - expected)
    return errors


def _checked_dali(row_format: RowFormat, device: torch.device, threads: int) -> Decoder:
    from .dali import DaliDecoder

    decoder = DaliDecoder(row_format, device, threads)
    if row_format.resample not in decoder.filters:  # It passes every image on.
        return decoder
    error = pixel_errors(decoder).mean()
    if error > MOST_MEAN_ERROR:
        raise BackendError(f"its pixels are {error:.1f} grey levels off on average")
    return decoder
