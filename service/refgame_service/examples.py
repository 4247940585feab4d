"""Lines to copy, which fetch a data set's games with `curl` and in Python."""

import shlex
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from refgame import Pixels, RefgameError
from refgame._serving import row_format

from .dataset import Dataset
from .schemas import BatchQuery, GameQuery

_GAMES = 8
# The usual game, and then those that ask less of a data set.
_RULES: list[dict[str, Any]] = [
    players | distractors
    for players in ({}, {"match": "class"}, {"sender": "photo"})
    for distractors in ({}, {"candidates": 2, "distractors": "any"})
]


class Example:
    """A game that this data set can play, on its training split if it has one."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, splits = dataset, dataset.info.splits
        self._split = "train" if "train" in splits else next(iter(splits), None)
        self._rules = next(filter(self._is_playable, _RULES), {})
        self._query = self._rules | ({"split": self._split} if self._split else {})

    @property
    def preview_path(self) -> str:
        return f"v1/datasets/{self._dataset.name}/preview.png?{urlencode(self._query)}"

    def curl(self, url: str, needs_token: bool) -> str:
        dataset = self._dataset
        query: dict[str, Any] = self._query | (
            {"packed": "1"} if dataset.default_pixels.packed else {}
        )
        games = dataset.most_response // dataset.batch_bytes(BatchQuery(batch_size=1, **query))
        query = {"batch_size": max(1, min(games, _GAMES)), **query}
        address = f"{url}/v1/datasets/{dataset.name}/batches/0?{urlencode(query)}"
        token = ' -H "Authorization: Bearer $REFGAME_TOKEN"' * needs_token
        return f"curl --fail --globoff{token} -o batch.safetensors {shlex.quote(address)}"

    def python(self, url: str) -> str:
        dataset = self._dataset
        lines = [
            "import refgame as rg\n",
            f"catalog = rg.Catalog.connect({url!r}, {dataset.name!r})",
            *self._narrowing(self._split),
        ]
        arguments = f"catalog, rg.Game({_keywords(self._rules)}), 64"
        if not dataset.vectors:
            lines.append(f"pixels = {_code(dataset.default_pixels)}")
            arguments += ", pixels=pixels"
        return "\n".join([*lines, f"loader = rg.GameLoader({arguments})"])

    def _narrowing(self, split: str | None) -> list[str]:
        """A Python client gets the whole data set, and makes the operator's splits itself."""
        for made in self._dataset.info.hold_outs:
            if split in (made.rest, made.held):
                parts = "catalog, _" if split == made.rest else "_, catalog"
                line = f"{parts} = catalog.split({_keywords(made.options)})"
                return [*self._narrowing(made.of), line]
        return [f"catalog = catalog.splits[{split!r}]"] if split else []

    def _is_playable(self, rules: dict[str, Any]) -> bool:
        with suppress(RefgameError):
            query = GameQuery(split=self._split, **rules)
            self._dataset.planner(query, None, self._dataset.default_pixels)
            return True
        return False


def _keywords(options: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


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
