"""A contact sheet of games."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .._games.lineups import UNSHOWN
from .._loader.batch import Batch
from .._text import printable

_GAP, _CAPTION, _FRAME = 10, 16, 4
_PAPER, _INK, _TARGET = "#f1f1f1", "#202020", "#00a040"


def contact_sheet(batches: list[Batch], classes: list[str]) -> Image.Image:
    """Each game's sender, then its candidates with the target framed. Takes RGB uint8.

    The sheet has two columns, so two batches of the same games stand side by side.
    """
    games = range(len(batches[0].target))
    strips = [_strip(batch, game, classes) for game in games for batch in batches]
    columns = min(2, len(strips))
    rows = math.ceil(len(strips) / columns)
    width, height = strips[0].width + 3 * _GAP, strips[0].height
    sheet = Image.new("RGB", (columns * width - 3 * _GAP, rows * height + _GAP), _PAPER)
    for number, strip in enumerate(strips):
        sheet.paste(strip, (number % columns * width, number // columns * height))
    return sheet


def sheet_pixels(images: int, side: int) -> int:
    """About how many pixels a sheet of this many square images has."""
    return images * (side + _GAP) * (side + _GAP + _CAPTION)


def _strip(batch: Batch, game: int, classes: list[str]) -> Image.Image:
    is_pool = batch.candidates.dim() == batch.sender.dim()  # All games share these candidates.
    seen = slice(None) if is_pool else game
    images = [batch.sender[game], *batch.candidates[seen]]
    labels = [int(batch.info["sender_class"][game]), *batch.info["candidate_class"][seen].tolist()]
    height, width = images[0].shape[1:]
    size = (len(images) * (width + _GAP) + 2 * _GAP, height + _GAP + _CAPTION)
    strip = Image.new("RGB", size, _PAPER)
    pen, font = ImageDraw.Draw(strip), ImageFont.load_default()
    for place, (image, label) in enumerate(zip(images, labels, strict=True)):
        if label == UNSHOWN:
            break
        # A wider gap sets the sender apart.
        left = _GAP + place * (width + _GAP) + (_GAP if place else 0)
        if place - 1 == batch.target[game]:
            corners = (left - _FRAME, _GAP - _FRAME, left + width + _FRAME - 1)
            pen.rectangle((*corners, _GAP + height + _FRAME - 1), _TARGET)
        picture = np.ascontiguousarray(image.cpu().numpy().transpose(1, 2, 0))
        strip.paste(Image.fromarray(picture), (left, _GAP))
        # Pillow's oldest default font has only Latin-1.
        caption = printable(classes[label])[:width].encode("latin-1", "replace").decode("latin-1")
        while pen.textlength(caption, font) > width:
            caption = caption[:-1]
        pen.text((left, _GAP + height + _FRAME), caption, _INK, font)
    return strip
