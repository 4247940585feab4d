"""The page at `/`: each data set, lines to copy that fetch its games, and the parameters."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from html import escape
from string import Template
from typing import Any
from urllib.parse import urlencode

from refgame import Pixels, RefgameError
from refgame._serving import row_format

from .dataset import Dataset
from .schemas import BatchQuery, GameQuery, RowFormatInfo
from .settings import token

POLICY = "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'"
_CLASSES_SHOWN = 40
_GAMES = 8
# The usual game, and then those that ask less of a data set.
_RULES: list[dict[str, Any]] = [
    players | distractors
    for players in ({}, {"match": "class"}, {"sender": "photo"})
    for distractors in ({}, {"candidates": 2, "distractors": "any"})
]
_BATCH_ROUTE = "/v1/datasets/{name}/batches/{step}"
_PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>refgame</title>
<style>
  body { font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: auto; padding: 1rem }
  img { max-width: 100% }
  pre { background: #f1f1f1; padding: 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
  th, td { text-align: left; vertical-align: top; padding: 0.25rem 1rem 0.25rem 0 }
  tr { border-top: 1px solid #ddd }
  table { border-collapse: collapse }
</style>
<h1>refgame</h1>
<p>Batches of image referential games.
See <a href="#parameters">a batch's parameters</a>, or the
<a href="openapi.json">OpenAPI description</a> of all routes.
$datasets<h2 id="parameters">The parameters of a batch</h2>
<p><code>GET $route</code>
<table>
<tr><th>Name<th>Values<th>Default<th>Meaning
$rows</table>
""")


def render(url: str, sections: Iterable["Section"], openapi: Mapping[str, Any]) -> str:
    parameters = openapi["paths"][_BATCH_ROUTE]["get"]["parameters"]
    rows = (_row(one["name"], one["schema"]) for one in parameters if one["in"] == "query")
    datasets = "".join(section.render(url) for section in sections)
    return _PAGE.substitute(datasets=datasets, route=_BATCH_ROUTE, rows="".join(rows))


class Section:
    """A data set, with a game that it can play on its training split if it has one."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        splits = dataset.info.splits
        self._split = "train" if "train" in splits else next(iter(splits), None)
        self._rules = next(filter(self._is_playable, _RULES), {})
        self._query = dict(self._rules)
        if self._split:
            self._query["split"] = self._split

    def render(self, url: str) -> str:
        dataset = self._dataset
        lines = [f"<h2>{escape(dataset.name)}</h2>"]
        lines += [f"<p>{escape(fact)}" for fact in _facts(dataset)]
        if not dataset.vectors:
            preview = f"v1/datasets/{dataset.name}/preview.png?{urlencode(self._query)}"
            about = "Games: the sender's image, then the candidates with the target framed"
            lines.append(f'<p><img src="{escape(preview)}" alt="{about}">')
        lines.append(f"<p>One batch, as safetensors:\n<pre>{escape(self._curl(url))}</pre>")
        lines.append(f"<p>A loader, in Python:\n<pre>{escape(self._python(url))}</pre>")
        return "\n".join(lines) + "\n"

    def _curl(self, url: str) -> str:
        dataset = self._dataset
        query = dict(self._query)
        # Nobody gets these two without asking.
        spelled = row_format(dataset.default_pixels).spelled()
        query |= {name: spelled[name] for name in ("show", "packed") if name in spelled}
        fitting = dataset.most_response // dataset.batch_bytes(BatchQuery(batch_size=1, **query))
        query = {"batch_size": max(1, min(fitting, _GAMES)), **query}
        address = f"{url}/v1/datasets/{dataset.name}/batches/0?{urlencode(query)}"
        header = ' -H "Authorization: Bearer $REFGAME_TOKEN"' if token() else ""
        return f"curl --fail --globoff{header} -o batch.safetensors {shlex.quote(address)}"

    def _python(self, url: str) -> str:
        dataset = self._dataset
        lines = [
            "import refgame as rg\n",
            f"catalog = rg.Catalog.connect({url!r}, {dataset.name!r})",
        ]
        if self._split:
            lines.append(f"catalog = catalog.splits[{self._split!r}]")
        arguments = f"catalog, rg.Game({_keywords(self._rules)}), 64"
        if not dataset.vectors:
            lines.append(f"pixels = {_as_code(dataset.default_pixels)}")
            arguments += ", pixels=pixels"
        return "\n".join([*lines, f"loader = rg.GameLoader({arguments})"])

    def _is_playable(self, rules: dict[str, Any]) -> bool:
        query = GameQuery(split=self._split, **rules)
        try:
            self._dataset.planner(query, None, self._dataset.default_pixels)
        except RefgameError:
            return False
        return True


def _keywords(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def _as_code(pixels: Pixels) -> str:
    is_opencv = pixels.color == "bgr"
    maker = "Pixels.opencv" if is_opencv else "Pixels"
    usual = Pixels.opencv() if is_opencv else Pixels()
    rows = row_format(pixels)
    arguments = [repr(rows.height if rows.height == rows.width else (rows.height, rows.width))]
    for name in ("resample", "fit", "resize", "center", "background", "show", "packed"):
        value = getattr(pixels, name)
        if value != getattr(usual, name):
            arguments.append(f"{name}={value!r}")
    return f"rg.{maker}({', '.join(arguments)})"


def _facts(dataset: Dataset) -> list[str]:
    info = dataset.info
    if info.features:
        served = f"features of {info.features}"
    else:
        served = "; ".join(map(_format_name, info.row_formats))
    facts = [
        f"{info.photos:,} photos and {info.sketches:,} sketches, served as {served}.",
        _classes(info.classes),
    ]
    for name, split in info.split_contents.items():
        facts.append(
            f"split={name} has {split.photos:,} photos and {split.sketches:,} sketches, "
            f"and numbers {len(split.classes):,} classes."
        )
    for name, classes in info.class_lists.items():
        facts.append(f"class_list={name} has {_classes(classes)}")
    return facts


def _format_name(rows: RowFormatInfo) -> str:
    name = f"{rows.size} {rows.resample} {rows.fit}"
    if hasattr(rows, "packed"):
        name += " packed"
    if hasattr(rows, "show"):
        name += " scenes"
    return name


def _classes(names: list[str]) -> str:
    more = " ..." if len(names) > _CLASSES_SHOWN else ""
    return f"{len(names):,} classes: {', '.join(names[:_CLASSES_SHOWN])}{more}"


def _row(name: str, schema: Mapping[str, Any]) -> str:
    kind = schema.get("anyOf", [schema])[0]  # An optional value's second kind is null.
    values = ", ".join(kind.get("enum", ())) or kind["type"].replace("array", "list")
    default = schema.get("default")
    shown = "" if default in (None, []) else json.dumps(default).strip('"')
    texts = (f"`{name}`", values, shown, schema["description"])
    cells = (re.sub("`(.*?)`", r"<code>\1</code>", escape(text)) for text in texts)
    return "<tr>" + "".join(f"<td>{cell}" for cell in cells) + "\n"
