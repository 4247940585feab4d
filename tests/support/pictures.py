"""Known pictures, and each decoder on its own."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import refgame as rg
from refgame._images.chain import DecoderChain
from refgame._images.choose import make_decoder
from refgame._pixels import row_format
from support.helpers import as_tensor, picture

DECODERS = ["opencv", "pillow", pytest.param("dali", marks=pytest.mark.dali)]
BILINEAR = Image.Resampling.BILINEAR


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decode(files, pixels, decoder, device="cpu"):
    out = np.zeros((len(files), 3, *pixels.size), np.uint8)
    device = torch.empty(0, device=device).device
    chain = DecoderChain(make_decoder(decoder, row_format(pixels), device, 1))
    outcome = chain.decode(dict(enumerate(files)), out)
    return torch.from_numpy(out), outcome


def distance(rows, expected):
    return (rows.float() - expected.float()).abs()


def center_crop(image, height, width):
    """torchvision's `Resize(side)` and `CenterCrop(side)`, for any aspect ratio."""
    if image.width * height > image.height * width:
        image = image.resize((int(height * image.width / image.height), height), BILINEAR)
    else:
        image = image.resize((width, int(width * image.height / image.width)), BILINEAR)
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def fitted(image, pixels):
    height, width = pixels.size
    if pixels.fit == "crop":
        return as_tensor(center_crop(image, height, width))
    if pixels.fit == "pad":
        return as_tensor(ImageOps.pad(image, (width, height), BILINEAR, pixels.background))
    return as_tensor(image.resize((width, height), BILINEAR))


PICTURE = picture("viewer", (48, 64))
GREY, FEW = PICTURE.convert("L"), PICTURE.quantize(64)
PIXELS = rg.Pixels((48, 64), background=(0, 90, 200))


def with_alpha(image):
    image = image.copy()
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image


def over_background(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, (0, 90, 200)), image.convert("RGBA"))


def folder_of(root, files):
    for name, data in files.items():
        (root / name).write_bytes(data)
    return rg.Catalog.open(root)
