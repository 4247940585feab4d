"""Contact sheets of games, and of pairs of images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from .._errors import OptionError, TooLarge
from .._games.game import Game
from .._games.lineups import UNSHOWN
from .._images.header import MOST_PIXELS
from .._pixels import Pixels
from .._text import printable
from .batch import Batch
from .catalog import Catalog, opened_of
from .loader import GameLoader
from .sampler import Sampler

_GAP = 10
_CAPTION = 16
_FRAME = 4
_PAPER = "#f1f1f1"
_INK = "#202020"
_TARGET = "#00a040"
_WRONG_PICK = "#e00000"


def require_room(images: int, size: int, options: str) -> None:
    """Refuses a sheet of so many images if it is too large. `options` would make it smaller."""
    side = Pixels(size).shape[1]
    if images * (side + _GAP) * (side + _GAP + _CAPTION) > MOST_PIXELS:
        raise TooLarge(f"a sheet may have {MOST_PIXELS:,} pixels: lower {options}")


def first_batch(
    catalog: Catalog,
    game: Game | Sampler,
    games: int,
    size: int,
    *,
    seed: int = 0,
    packed: bool = False,
) -> Batch:
    """Games as `contact_sheet` takes them."""
    vectors = opened_of(catalog).source.vectors
    if vectors:
        raise OptionError(f"there are no images to show, only features of {vectors}")
    catalog = catalog.splits["all"]  # A look at several splits leaks nothing.
    pixels = Pixels(size, dtype=torch.uint8, packed=packed)
    with GameLoader(
        catalog, game, games, pixels=pixels, device="cpu", seed=seed, games=games, world_size=1
    ) as loader:
        return loader.batch(0)


def contact_sheet(batches: list[Batch], classes: list[str], most: int | None = None) -> Image.Image:
    """Each game's sender, then its candidates with the right ones framed. Takes RGB uint8.

    It also shows the `pick` and `message` of `info`. The sheet has two columns, so two batches of
    the same games stand side by side.
    """
    if not batches:
        sheet = Image.new("RGB", (128, _CAPTION + 2 * _GAP), _PAPER)
        _write(sheet, "No games", _GAP, _GAP, sheet.width)
        return sheet
    games = range(len(batches[0].target))[:most]
    strips = [_strip(batch, game, classes) for game in games for batch in batches]
    columns = min(2, len(strips))
    rows = math.ceil(len(strips) / columns)
    width = strips[0].width + 3 * _GAP
    height = strips[0].height
    sheet = Image.new("RGB", (columns * width - 3 * _GAP, rows * height + _GAP), _PAPER)
    for number, strip in enumerate(strips):
        sheet.paste(strip, (number % columns * width, number // columns * height))
    return sheet


def sheet_of_pairs(images: torch.Tensor, keys: list[tuple[str, str]]) -> Image.Image:
    """Takes RGB uint8 as `[pairs, 2, 3, side, side]`, and writes both keys under each pair."""
    side = images.shape[-1]
    width = 2 * side + 4 * _GAP
    height = side + 2 * _CAPTION + 2 * _GAP
    columns = min(4, len(keys))
    sheet = Image.new("RGB", (columns * width, math.ceil(len(keys) / columns) * height), _PAPER)
    for number, pair in enumerate(keys):
        left = number % columns * width + _GAP
        top = number // columns * height + _GAP
        for place, key in enumerate(pair):
            picture = images[number, place].permute(1, 2, 0).contiguous().numpy()
            sheet.paste(Image.fromarray(picture), (left + place * (side + _GAP), top))
            end = key[-side // 3 :]  # About as many letters as fit.
            _write(sheet, end, left, top + side + _FRAME + place * _CAPTION, width - _GAP)
    return sheet


def as_text(value: Any) -> str:
    """A message, be it a text or symbols."""
    return value if isinstance(value, str) else ", ".join(map(str, np.ravel(value)))


def _strip(batch: Batch, game: int, classes: list[str]) -> Image.Image:
    info = batch.info
    is_pool = info["candidate_index"].dim() == 1  # All games share these candidates.
    seen = slice(None) if is_pool else game
    image_shape = batch.candidates.shape[-3:]
    sender_labels = info["sender_class"][game].reshape(-1).tolist()
    senders = batch.sender[game].reshape(len(sender_labels), *image_shape)
    images = [*senders, *batch.candidates[seen]]
    labels = [*sender_labels, *info["candidate_class"][seen].tolist()]
    frames, notes = _frames_and_notes(batch, game)

    _, height, width = image_shape
    size = (len(images) * (width + _GAP) + 2 * _GAP, height + _GAP + _CAPTION * (1 + len(notes)))
    strip = Image.new("RGB", size, _PAPER)
    below = _GAP + height + _FRAME
    for place, (image, label) in enumerate(zip(images, labels, strict=True)):
        if label == UNSHOWN:
            continue
        position = place - len(senders)
        left = _GAP + place * (width + _GAP)
        if position >= 0:
            left += _GAP  # A wider gap sets the sender apart.
        if position in frames:
            strip.paste(
                frames[position], (left - _FRAME, _GAP - _FRAME, left + width + _FRAME, below)
            )
        picture = np.ascontiguousarray(image.cpu().numpy().transpose(1, 2, 0))
        strip.paste(Image.fromarray(picture), (left, _GAP))
        _write(strip, classes[label], left, below, width)
    for line, note in enumerate(notes, 1):
        _write(strip, note, _GAP, below + line * _CAPTION, strip.width - _GAP)
    return strip


def _frames_and_notes(batch: Batch, game: int) -> tuple[dict[int, str], Sequence[str]]:
    """The colour of each framed position, and the lines of text under the game."""
    info = batch.info
    places = info["candidate_index"].shape[-1]
    right = [int(batch.target[game])]
    if "correct" in info:
        right += np.flatnonzero(info["correct"][game].cpu()).tolist()
    frames = dict.fromkeys(right, _TARGET)
    notes = []
    if "message" in info:
        notes.append(f"Message: {as_text(info['message'][game])}")
    # A file of the user's own may mean something else by that name.
    picks = info.get("pick")
    if isinstance(picks, torch.Tensor) and picks.dim() == 1 and picks.dtype == torch.int64:
        pick = int(picks[game])
        if pick < 0:
            notes.append("Lost: no answer")
        else:
            frames.setdefault(pick, _WRONG_PICK)
            picked = f"candidate {pick}" if pick < places else "none"
            notes.append(f"{'Won' if pick in right else 'Lost'}: picked {picked}")
    return frames, notes


def _write(picture: Image.Image, text: str, left: int, top: int, width: int) -> None:
    """Writes one line, cut to this width."""
    pen = ImageDraw.Draw(picture)
    font = ImageFont.load_default()
    # Pillow's oldest default font has only Latin-1.
    line = printable(text[:width]).encode("latin-1", "replace").decode("latin-1")
    while pen.textlength(line, font) > width:
        line = line[:-1]
    pen.text((left, top), line, _INK, font)
