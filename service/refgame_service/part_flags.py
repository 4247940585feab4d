"""Reads `--split` and `--class-list`, with which the operator names parts of a data set."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from refgame import OptionError

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
SPLIT_FORM = "NAME=REST:HELD,classes=X or NAME=REST:HELD,instances=X, then ,seed=N and ,of=SPLIT"
CLASS_LIST_FORM = "NAME=LIST:FILE"


class SplitFlag(NamedTuple):
    """`rest, held = catalog.split(**options)`, on the whole data set or on its split `of`."""

    dataset: str
    rest: str
    held: str
    of: str | None
    options: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "SplitFlag":
        # Only a comma before an option ends a value, since a file's name may have commas too.
        head, *settings = re.split(r",(?=\w+=)", text)
        given = dict(setting.split("=", 1) for setting in settings)
        names = re.fullmatch(f"({NAME})=({NAME}):({NAME})", head)
        is_clear = len(given) == len(settings) and all(given.values())
        if not (names and is_clear and given.keys() - {"seed", "of"} in _AMOUNTS):
            raise OptionError(f"--split takes {SPLIT_FORM}; got {text!r}")
        of = given.pop("of", None)
        options = {name: _number_or_text(value) for name, value in given.items()}
        return cls(names[1], names[2], names[3], of, options)


_AMOUNTS = ({"classes"}, {"instances"})


class ClassListFlag(NamedTuple):
    dataset: str
    name: str
    file: str

    @classmethod
    def parse(cls, text: str) -> "ClassListFlag":
        if not (found := re.fullmatch(f"({NAME})=({NAME}):(.+)", text)):
            raise OptionError(f"--class-list takes {CLASS_LIST_FORM}; got {text!r}")
        return cls(*found.groups())


def _number_or_text(text: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text
