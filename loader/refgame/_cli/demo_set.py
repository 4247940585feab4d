"""Draws the demo set: a photo and a sketch of each object, as JPEG files."""

import colorsys
import math
import random
import tempfile
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter, ImageOps

from .._runtime.files import writing

_SIDE = 256
# Pillow draws jagged edges, so it draws larger and shrinks.
_CANVAS = 2 * _SIDE
Outline = list[tuple[float, float]]
Between = Callable[[float, float], float]
"""Draws a number between two others, so that no two objects of a class are alike."""


def draw_demo_set(root: Path, per_class: int = 40) -> Path:
    """Writes `<class>/<n>_img.jpg` and `<n>_ske.jpg` under `root`, unless that exists."""
    if root.exists():
        return root
    with writing(root):
        root.parent.mkdir(parents=True, exist_ok=True)
        # Drawn aside and moved, so that an interrupted run leaves no half set.
        with tempfile.TemporaryDirectory(prefix=".", dir=root.parent) as scratch:
            _draw(Path(scratch, "set"), per_class)
            try:
                Path(scratch, "set").rename(root)
            except OSError:
                if not root.exists():  # Otherwise another process has drawn the same set.
                    raise
    return root


def _draw(root: Path, per_class: int) -> None:
    for make in OBJECTS:
        folder = root / make.__name__
        folder.mkdir(parents=True)
        for number in range(per_class):
            chance = random.Random(f"{make.__name__} {number}")
            outlines = _posed(make(chance.uniform), chance)
            _photo(outlines, chance).save(folder / f"{number:03}_img.jpg", quality=90)
            _sketch(outlines, chance).save(folder / f"{number:03}_ske.jpg", quality=90)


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


# The objects, as outlines from back to front, in a square from -1 to 1 with y downwards.


def oval(x: float, y: float, rx: float, ry: float, turn: float = 1.0) -> Outline:
    angles = (math.pi * (1 + 2 * turn * step / 28) for step in range(29))
    return [(x + rx * math.cos(angle), y + ry * math.sin(angle)) for angle in angles]


def box(left: float, top: float, right: float, bottom: float) -> Outline:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def peak(half_width: float, top: float, base: float) -> Outline:
    return [(-half_width, base), (0, top), (half_width, base)]


def around(count: int, radius: float) -> Outline:
    angles = (2 * math.pi * step / count for step in range(count))
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for angle in angles]


def balloon(between: Between) -> list[Outline]:
    rx, ry = between(0.4, 0.7), between(0.5, 0.65)
    ropes = [(-rx * 0.7, 0.0), (rx * 0.7, 0.0), (0.13, 0.7), (-0.13, 0.7)]
    envelope, stripe = oval(0, -0.35, rx, ry), oval(0, -0.35, rx * between(0.2, 0.6), ry)
    return [ropes, envelope, stripe, box(-0.17, 0.7, 0.17, 0.95)]


def boat(between: Between) -> list[Outline]:
    length, mast = between(0.7, 1.0), between(-1.0, -0.6)
    hull = [(-length, 0.4), (length, 0.4), (length * 0.6, 0.8), (-length * 0.6, 0.8)]
    main = [(0.05, mast), (between(0.4, 0.8), 0.3), (0.05, 0.3)]
    return [hull, main, [(-0.05, mast * 0.7), (-0.05, 0.3), (between(-0.7, -0.3), 0.3)]]


def car(between: Between) -> list[Outline]:
    roof, back, wheel = between(-0.6, -0.35), between(-0.8, -0.35), between(0.17, 0.28)
    cabin = [(back - 0.15, 0.0), (back, roof), (0.25, roof), (0.55, 0.0)]
    wheels = [oval(x, 0.38, wheel, wheel) for x in (-0.55, 0.55)]
    return [cabin, box(-1, -0.05, 1, 0.38), *wheels]


def fish(between: Between) -> list[Outline]:
    girth, tail = between(0.25, 0.55), between(0.25, 0.55)
    fins = [[(0.4, 0.0), (1.0, -tail), (1.0, tail)], peak(0.3, -girth - 0.25, 0)]
    return [*fins, oval(-0.2, 0, 0.75, girth), oval(-0.62, -0.07, 0.07, 0.07)]


def flower(between: Between) -> list[Outline]:
    petal, heart = between(0.17, 0.26), between(0.14, 0.24)
    petals = [oval(x, y - 0.38, petal, petal) for x, y in around(int(between(5, 9)), 0.37)]
    stem, leaf = box(-0.04, -0.3, 0.04, 1), oval(0.27, between(0.45, 0.8), 0.25, 0.1)
    return [stem, leaf, *petals, oval(0, -0.38, heart, heart)]


def house(between: Between) -> list[Outline]:
    wall, eaves = between(0.55, 0.85), between(-0.3, 0.05)
    body, roof = box(-wall, eaves, wall, 0.85), peak(wall + 0.15, between(-1, -0.6), eaves)
    return [body, roof, box(-0.42, 0.3, -0.1, 0.85), box(0.12, 0.2, 0.42, 0.5)]


def key(between: Between) -> list[Outline]:
    bow, count = between(0.28, 0.45), int(between(2, 5))
    teeth = [box(0.86 - 0.22 * n, 0, 1 - 0.22 * n, between(0.25, 0.45)) for n in range(count)]
    ring = [oval(-0.55, 0, radius, radius) for radius in (bow, bow * 0.45)]
    return [*teeth, box(-0.4, -0.08, 1, 0.08), *ring]


def mug(between: Between) -> list[Outline]:
    half, top, grip = between(0.4, 0.6), between(-0.8, -0.4), between(0.3, 0.42)
    handle = [oval(half, 0.05, radius, radius) for radius in (grip, grip - 0.14)]
    return [*handle, box(-half, top, half, 0.7), oval(0, top, half, 0.13)]


def mushroom(between: Between) -> list[Outline]:
    cap, stalk = between(0.65, 1.0), between(0.14, 0.3)
    spots = [oval(x * cap, between(-0.3, -0.15), 0.1, 0.08) for x in (-0.5, 0, 0.5)]
    return [
        box(-stalk, 0, stalk, between(0.6, 0.9)),
        oval(0, 0, cap, between(0.55, 0.9), 0.5),
        *spots,
    ]


def snowman(between: Between) -> list[Outline]:
    base, chest = between(0.38, 0.55), between(0.28, 0.38)
    balls = [oval(0, 0.55, base, 0.43), oval(0, -0.05, chest, 0.32), oval(0, -0.52, 0.22, 0.22)]
    return [*balls, box(-0.16, between(-1.05, -0.9), 0.16, -0.7), box(-0.3, -0.73, 0.3, -0.66)]


def star(between: Between) -> list[Outline]:
    corners = 2 * int(between(5, 9))
    rings = around(corners, 1.0), around(corners, between(0.35, 0.6))
    return [[rings[corner % 2][corner] for corner in range(corners)]]


def tree(between: Between) -> list[Outline]:
    spread, tiers = between(0.55, 0.9), int(between(2, 5))
    crown = [
        peak(
            spread * (1 - 0.6 * n / tiers), -1 + 1.1 * (1 - (n + 1) / tiers), 0.6 - 1.2 * n / tiers
        )
        for n in range(tiers)
    ]
    return [box(-0.12, 0.5, 0.12, 1), *crown]


OBJECTS = (balloon, boat, car, fish, flower, house, key, mug, mushroom, snowman, star, tree)
