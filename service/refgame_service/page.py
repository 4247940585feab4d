"""The page at `/`."""

from collections.abc import Iterable
from html import escape
from urllib.parse import urlencode

from refgame import Pixels
from refgame._serving import row_format

from .dataset import Dataset

POLICY = "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'"
_CLASSES_SHOWN = 40
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>refgame</title>
<style>
  body { font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: auto; padding: 1rem }
  img { max-width: 100% }
  pre { background: #f1f1f1; padding: 1rem; overflow-x: auto }
</style>
<h1>refgame</h1>
<p>Batches of image referential games.
See the <a href="openapi.json">OpenAPI description</a>.
"""


def render(datasets: Iterable[Dataset], url: str) -> str:
    return _HEAD + "".join(_section(dataset, url.rstrip("/")) for dataset in datasets)


def _section(dataset: Dataset, url: str) -> str:
    info = dataset.info
    classes = ", ".join(info.classes[:_CLASSES_SHOWN]) + " ..." * (
        len(info.classes) > _CLASSES_SHOWN
    )
    rules: dict[str, object] = {}
    if len(info.classes) < 4:
        rules = {"candidates": max(2, min(4, info.photos)), "distractors": "any"}
    split = "train" if "train" in info.splits else next(iter(info.splits), None)
    query = urlencode(rules | ({"split": split} if split else {}))
    game = ", ".join(f"{name}={value!r}" for name, value in rules.items())
    part = f".splits[{split!r}]" if split else ""
    pixels, option = f"pixels = {_code(dataset.default_pixels)}\n", ", pixels=pixels"
    if info.features:
        pixels = option = ""
    code = (
        "import refgame as rg\n\n"
        f"catalog = rg.Catalog.connect({url!r}, {info.name!r}){part}\n"
        f"{pixels}loader = rg.GameLoader(catalog, rg.Game({game}), 64{option})"
    )
    formats = "; ".join(
        f"{f.size} {f.resample} {f.fit}" + " packed" * hasattr(f, "packed")
        for f in info.row_formats
    )
    preview = (
        f'<p><img src="v1/datasets/{escape(info.name)}/preview.png?{escape(query)}" '
        'alt="Games: the sender\'s image, then the candidates with the target framed">\n'
    )
    if info.features:
        formats, preview = f"features of {info.features}", ""
    return (
        f"<h2>{escape(info.name)}</h2>\n"
        f"<p>{info.photos:,} photos and {info.sketches:,} sketches, served as {escape(formats)}.\n"
        f"<p>{len(info.classes):,} classes: {escape(classes)}\n"
        f"{preview}<pre>{escape(code)}</pre>\n"
    )


def _code(pixels: Pixels) -> str:
    maker, usual = (
        ("Pixels.opencv", Pixels.opencv()) if pixels.color == "bgr" else ("Pixels", Pixels())
    )
    wanted = row_format(pixels)
    size = wanted.height if wanted.height == wanted.width else (wanted.height, wanted.width)
    changed = (
        n
        for n in ("resample", "fit", "resize", "center", "background", "packed")
        if getattr(pixels, n) != getattr(usual, n)
    )
    return (
        f"rg.{maker}({', '.join([repr(size), *(f'{n}={getattr(pixels, n)!r}' for n in changed)])})"
    )
