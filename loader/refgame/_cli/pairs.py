"""A sheet of images that stand in pairs."""

import math

import torch
from PIL import Image, ImageDraw, ImageFont

from .._text import printable

_GAP, _LINE, _COLUMNS = 10, 14, 4


def sheet_of_pairs(images: torch.Tensor, keys: list[tuple[str, str]]) -> Image.Image:
    """Takes RGB uint8 as `[pairs, 2, 3, side, side]`, and writes both keys under each pair."""
    side = images.shape[-1]
    width, height = 2 * side + 4 * _GAP, side + 2 * _LINE + 2 * _GAP
    columns = min(_COLUMNS, len(keys))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(keys) / columns) * height), "#f1f1f1")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default()
    for number, pair in enumerate(keys):
        left, top = number % columns * width + _GAP, number // columns * height + _GAP
        for place, key in enumerate(pair):
            picture = images[number, place].permute(1, 2, 0).contiguous().numpy()
            sheet.paste(Image.fromarray(picture), (left + place * (side + _GAP), top))
            # Pillow's oldest default font has only Latin-1.
            line = printable(key[-side:]).encode("latin-1", "replace").decode("latin-1")
            while pen.textlength(line, font) > 2 * side + _GAP:
                line = line[1:]  # The end of a key tells the most.
            pen.text((left, top + side + place * _LINE), line, "#202020", font)
    return sheet
