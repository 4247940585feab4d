"""Finds the image and the label among the fields of a data set's items."""

import re
from collections.abc import Callable, Mapping
from numbers import Real
from types import EllipsisType
from typing import Any, NamedTuple

from ...._errors import OptionError, some, warn
from .pictures import is_picture, looks_like_an_image

Field = str | int
Choice = Field | Callable[[Any], Any]
"""A field's name or place, or a function of the item."""
Label = int | str | None

_USUAL_IMAGES = ("image", "img", "photo")
_USUAL_LABELS = ("label", "class", "category", "labels", "target", "cls", "y")
_LIKE_A_LABEL = re.compile("class|label|category", re.IGNORECASE)


class Wanted(NamedTuple):
    """What the user passed. `...` asks to find it."""

    image: Choice | EllipsisType
    label: Choice | EllipsisType | None


def fields_of(item: Any) -> Mapping[Any, Any]:
    """A tuple's fields go by their places, and a bare image is a tuple of one."""
    if isinstance(item, Mapping) and not looks_like_an_image(item):
        return item
    return dict(enumerate(item if isinstance(item, tuple | list) else [item]))


def pick(item: Any, choice: Choice) -> Any:
    return choice(item) if callable(choice) else fields_of(item)[choice]


def as_label(value: Any) -> Label:
    """Raises `TypeError` for what names no single class."""
    if hasattr(value, "reshape") and value.reshape(-1).shape == (1,):
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Real) and value % 1 == 0:
        return int(value // 1)  # type: ignore[call-overload, no-any-return]
    if value is None or isinstance(value, str):
        return value
    raise TypeError(f"a label must be one whole number or name; got {value!r:.60}")


def image_field(fields: Mapping[Any, Any], wanted: Choice | EllipsisType) -> Choice:
    if wanted is not ...:
        return _checked("image", wanted, fields)
    found = [name for name, value in fields.items() if looks_like_an_image(value)]
    # Bytes and paths may also be a label or a name.
    found = [name for name in found if not isinstance(fields[name], str | bytes)] or found
    usual = [name for name in found if name == 0 or str(name).lower() in _USUAL_IMAGES]
    if len(choices := usual or found) == 1:
        chosen: Field = choices[0]
        return chosen
    kinds = ", ".join(f"{name!r}: {type(value).__name__}" for name, value in fields.items())
    raise OptionError(
        f"the data set's items hold {'several images' if found else 'no image'} ({kinds}): pass "
        "image= with a field or a function of the item. Catalog.from_arrays takes feature vectors"
    )


def label_field(
    fields: Mapping[Any, Any], wanted: Choice | EllipsisType | None, named: list[str]
) -> Choice | None:
    """`named` are the fields for whose values the data set has class names."""
    if wanted is not ...:
        return None if wanted is None else _checked("label", wanted, fields)
    others = [name for name, value in fields.items() if not is_picture(value)]
    choices: list[Any]
    choices = [name for usual in _USUAL_LABELS for name in others if str(name).lower() == usual][:1]
    choices = choices or [name for name in others if name in named]
    choices = choices or [name for name in others if _LIKE_A_LABEL.search(str(name))]
    choices = choices or [name for name in others if isinstance(name, int) and name][:1]
    if len(choices) > 1:
        raise OptionError(f"choose among {some(list(map(str, choices)))} with label=")
    try:
        if choices:
            as_label(fields[choices[0]])
            chosen: Field = choices[0]
            return chosen
    except TypeError:
        others = choices
    if others := [name for name in others if not looks_like_an_image(fields[name])]:
        warn(
            f"the data set gets one class, as no label was found in its fields {some(others)}: "
            "pass label= with a field or a function of the item, or label=None"
        )
    return None


def _checked(option: str, choice: Choice, fields: Mapping[Any, Any]) -> Choice:
    if isinstance(choice, int) and choice < 0:
        choice += len(fields)
    if not callable(choice) and not (isinstance(choice, str | int) and choice in fields):
        raise OptionError(
            f"{option} must be a function of the item, or one of its fields {some(fields, 20)}; "
            f"got {choice!r:.60}"
        )
    return choice
