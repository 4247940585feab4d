"""Draws the demo set: a photo and a sketch of each object, as JPEG files."""

import colorsys
import math
import random
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageOps

from ..._runtime.files import writing
from .objects import OBJECTS, Outline

_SIDE = 256
# Pillow draws jagged edges, so it draws larger and shrinks.
_CANVAS = 2 * _SIDE


def draw_demo_set(root: Path, per_class: int = 40) -> Path:
    """Writes `<class>/<n>_img.jpg` and `<n>_ske.jpg` under `root`, unless that exists."""
    if root.exists():
        return root
    with writing(root):
        _draw(root, per_class)
    return root


def _draw(root: Path, per_class: int) -> None:
    root.parent.mkdir(parents=True, exist_ok=True)
    # Drawn aside and moved, so that an interrupted run leaves no half set.
    with tempfile.TemporaryDirectory(prefix=".", dir=root.parent) as scratch:
        for make in OBJECTS:
            folder = Path(scratch, "set", make.__name__)
            folder.mkdir(parents=True)
            for number in range(per_class):
                chance = random.Random(f"{make.__name__} {number}")
                outlines = _posed(make(chance.uniform), chance)
                _photo(outlines, chance).save(folder / f"{number:03}_img.jpg", quality=90)
                _sketch(outlines, chance).save(folder / f"{number:03}_ske.jpg", quality=90)
        try:
            Path(scratch, "set").rename(root)
        except OSError:
            if not root.exists():  # Otherwise another process has drawn the same set.
                raise


def _posed(outlines: list[Outline], chance: random.Random) -> list[Outline]:
    angle, scale = chance.uniform(-0.35, 0.35), chance.uniform(0.3, 0.42) * _CANVAS
    across, down = (chance.uniform(0.45, 0.55) * _CANVAS for _ in range(2))
    flip = chance.choice((-1, 1))
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    return [
        [(across + flip * (x * cos - y * sin), down + x * sin + y * cos) for x, y in outline]
        for outline in outlines
    ]


def _color(hue: float, saturation: float, value: float) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def _photo(outlines: list[Outline], chance: random.Random) -> Image.Image:
    clouds = Image.frombytes("L", (6, 6), chance.randbytes(36))
    clouds = clouds.resize((_CANVAS, _CANVAS), Image.Resampling.BICUBIC)
    hue = chance.random()
    image = ImageOps.colorize(clouds, _color(hue, 0.35, 0.75), _color(hue + 0.1, 0.12, 0.98))
    pen = ImageDraw.Draw(image)
    for outline in outlines:
        tint = hue + chance.uniform(0.3, 0.7), chance.uniform(0.5, 0.9)
        pen.polygon(outline, _color(*tint, chance.uniform(0.55, 0.95)))
        pen.line([*outline, outline[0]], _color(*tint, 0.3), width=4, joint="curve")
    grain = Image.frombytes("RGB", (_SIDE, _SIDE), chance.randbytes(3 * _SIDE * _SIDE))
    return Image.blend(image.reduce(2), grain.filter(ImageFilter.BoxBlur(0.5)), 0.12)


def _sketch(outlines: list[Outline], chance: random.Random) -> Image.Image:
    image = Image.new("L", (_CANVAS, _CANVAS), 255)
    pen = ImageDraw.Draw(image)
    for outline in outlines:
        wobble = 7 if len(outline) < 20 else 2.5
        shaky = [
            (x + chance.uniform(-wobble, wobble), y + chance.uniform(-wobble, wobble))
            for x, y in [*outline, outline[0]]
        ]
        pen.polygon(shaky, 255)
        pen.line(shaky, 0, width=6, joint="curve")
    return image.reduce(2).convert("RGB")
