"""What the fields of a WebDataset sample mean: which is its photo, a sketch or its class."""

import json
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from ..._errors import some
from ..._table.table import PHOTO, SKETCH
from ..conventions import NO_CLASS_COLUMN, chosen_views
from ..storage.walk import is_image

Sample = dict[str, tarfile.TarInfo]
"""Members by their field, in lower case."""
CLASS_FIELDS = ("cls", "class", "label", "category")
TEXT_ENDINGS = ("txt", "text", "transcript", "caption")
NUMBER_ENDINGS = ("cls2", "index", "inx", "id", *CLASS_FIELDS)
_PHOTO_NAMES = ("", "photo", "image", "img")
_SKETCH_FIELD = re.compile(r"ske(tch|(?![a-z]))")
_CLASS_FIELD = re.compile(r".*\.cls|(cls|class|label|category)\.(txt|text|id|index|json)")


class Label(NamedTuple):
    name: str | None
    field: str = ""
    """The member that it came from, or else `key`, of the sample's JSON."""
    key: str = ""
    passed_over: tuple[str, ...] = ()
    """Without a name, the fields and keys that a user might choose from."""


def with_whole_names(name: str, sample: Sample) -> Iterator[tuple[str, Sample]]:
    """A name ends at its first dot, unless what follows has fields of its own.

    So `a.v1.jpg`, `a.v1.cls`, `a.v2.jpg` and `a.v2.cls` are the samples `a.v1` and `a.v2`.
    """
    if all("." in field for field in sample):
        parts: dict[str, Sample] = defaultdict(dict)
        for field, member in sample.items():
            part, _, rest = field.partition(".")
            parts[part][rest] = member
        has_roles = len(parts) > 1 and any(part in (*_PHOTO_NAMES, "input") for part in parts)
        if not has_roles and all(_is_sample(part, fields) for part, fields in parts.items()):
            for part, fields in parts.items():
                yield from with_whole_names(f"{name}.{part}", fields)
            return
    yield name, sample


def _is_sample(part: str, fields: Sample) -> bool:
    has_both = len({_is_picture(field) for field in fields}) == 2
    return has_both and not _SKETCH_FIELD.match(part)


@lru_cache(1024)
def _is_picture(field: str) -> bool:
    return is_image(f"sample.{field}")


def views_of(sample: Sample, image_column: str | None) -> dict[str, int]:
    """The fields that are the sample's photo and sketches. Raises `ValueError` if in doubt."""
    if image_column:
        views: dict[str, int] = {}
        names = {field: member.name.lower() for field, member in sample.items()}
        for wanted, view in chosen_views(image_column.lower()).items():
            named = [f for f, name in names.items() if name.endswith(f".{wanted}")]
            named += [f for f in names if _is_picture(f) and f".{wanted}." in names[f]]
            views |= dict.fromkeys([wanted] if wanted in sample else named[:1], view)
        return {field: views[field] for field in sample if field in views}
    fields = list(filter(_is_picture, sample))
    others = [field for field in fields if not _SKETCH_FIELD.match(field)]
    photos = [f for f in others if len(others) == 1 or f.rpartition(".")[0] in _PHOTO_NAMES]
    if len(others) > 1 and not photos:
        photos = [field for field in others if field.startswith("input.")]
    if len(photos) != 1:  # Masks and depth maps come in these, beside a JPEG or PNG.
        photos = [f for f in photos or others if not f.endswith(("pbm", "pgm", "pnm", "ppm"))]
    if others and len(photos) != 1:
        raise ValueError(
            f"{some([sample[field].name for field in others])} are one sample, as a sample's "
            "name ends at its first dot, and it is unclear which is its photo: name one of "
            f"{some(others)} with image_column, or pass layout='flat' if each is an item"
        )
    return {f: PHOTO if f in photos else SKETCH for f in fields if f in photos or f not in others}


def json_field(sample: Sample) -> str | None:
    """`json`, or else the only field like `meta.json`."""
    found = ["json"] if "json" in sample else [f for f in sample if f.endswith(".json")]
    return found[0] if len(found) == 1 else None


def label_of(sample: Sample, class_field: str | None, text: Callable[[str], str]) -> Label:
    """`text` reads a field."""
    if class_field == NO_CLASS_COLUMN:
        return Label(None)
    names = (class_field,) if class_field else CLASS_FIELDS
    for name in names:
        if (field := name.lower()) in sample:
            return Label(text(field) or None, field)
    described = json_field(sample)
    values = _parsed(text(described), is_required=described == "json") if described else None
    keys = values if isinstance(values, dict) else {}
    for name in names:
        if keys.get(name) is not None:
            return Label(str(keys[name]), key=name)
    if class_field:
        ending, start = f".{class_field.lower()}", f"{class_field.lower()}."
        fields = [f for f, member in sample.items() if member.name.lower().endswith(ending)]
        fields = fields or [f for f in sample if f.startswith(start) and is_text(f)]
    else:
        fields = list(filter(_CLASS_FIELD.fullmatch, sample))
    if len(fields) == 1:
        value = _parsed(text(fields[0])) if fields[0].endswith(".json") else text(fields[0])
        if isinstance(value, str | int):
            return Label(str(value) or None, fields[0])
    return Label(None, passed_over=(*(f for f in sample if not _is_picture(f)), *keys))


@lru_cache(1024)
def is_text(field: str) -> bool:
    return field.rpartition(".")[2] in (*TEXT_ENDINGS, *NUMBER_ENDINGS, "json")


def _parsed(text: str, is_required: bool = False) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        if is_required:
            raise
        return None
