"""The page at `/`."""

import json
import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from .dataset import Dataset
from .examples import Example

POLICY = "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'"
_CLASSES_SHOWN = 40
_BATCH_ROUTE = "/v1/datasets/{name}/batches/{step}"
_HEAD = """<!doctype html>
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
"""


class Page:
    """Finds a game for each data set, which takes a while for a large one."""

    def __init__(self, datasets: Iterable[Dataset], openapi: Mapping[str, Any]) -> None:
        self._examples = {dataset: Example(dataset) for dataset in datasets}
        self._needs_token = bool(openapi["security"])
        self._parameters = _parameters(openapi["paths"][_BATCH_ROUTE]["get"]["parameters"])

    def render(self, url: str) -> str:
        sections = (self._section(dataset, url.rstrip("/")) for dataset in self._examples)
        return _HEAD + "".join(sections) + self._parameters

    def _section(self, dataset: Dataset, url: str) -> str:
        example = self._examples[dataset]
        preview = (
            f'<p><img src="{escape(example.preview_path)}" '
            'alt="Games: the sender\'s image, then the candidates with the target framed">\n'
        )
        return (
            f"<h2>{escape(dataset.name)}</h2>\n"
            + "".join(f"<p>{escape(fact)}\n" for fact in _facts(dataset))
            + ("" if dataset.vectors else preview)
            + f"<p>One batch, as safetensors:\n"
            f"<pre>{escape(example.curl(url, self._needs_token))}</pre>\n"
            f"<p>A loader, in Python:\n<pre>{escape(example.python(url))}</pre>\n"
        )


def _facts(dataset: Dataset) -> list[str]:
    info = dataset.info
    formats = "; ".join(
        f"{f.size} {f.resample} {f.fit}" + " packed" * hasattr(f, "packed")
        for f in info.row_formats
    )
    served = f"features of {info.features}" if info.features else formats
    return [
        f"{info.photos:,} photos and {info.sketches:,} sketches, served as {served}.",
        _classes(info.classes),
        *(
            f"split={name} has {split.photos:,} photos and {split.sketches:,} sketches "
            f"in {len(split.classes):,} classes."
            for name, split in info.split_contents.items()
        ),
        *(f"class_list={name} has {_classes(names)}" for name, names in info.class_lists.items()),
    ]


def _classes(names: list[str]) -> str:
    more = " ..." * (len(names) > _CLASSES_SHOWN)
    return f"{len(names):,} classes: {', '.join(names[:_CLASSES_SHOWN])}{more}"


def _parameters(parameters: list[dict[str, Any]]) -> str:
    rows = (_row(one["name"], one["schema"]) for one in parameters if one["in"] == "query")
    return (
        f'<h2 id="parameters">The parameters of a batch</h2>\n<p><code>GET {_BATCH_ROUTE}</code>\n'
        f"<table>\n<tr><th>Name<th>Values<th>Default<th>Meaning\n{''.join(rows)}</table>\n"
    )


def _row(name: str, schema: Mapping[str, Any]) -> str:
    kind = schema.get("anyOf", [schema])[0]  # The other is null.
    values = ", ".join(kind.get("enum", ())) or kind["type"].replace("array", "list")
    default = schema.get("default")
    shown = "" if default in (None, []) else json.dumps(default).strip('"')
    cells = map(escape, (f"`{name}`", values, shown, schema["description"]))
    return "<tr>" + "".join("<td>" + re.sub("`(.*?)`", r"<code>\1</code>", c) for c in cells) + "\n"
