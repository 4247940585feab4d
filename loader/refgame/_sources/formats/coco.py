"""A file of annotations in COCO's format: boxes, or captions."""

import json
import os
from dataclasses import replace
from typing import Any

from ..._errors import DataError
from ..files import ImageFiles
from ..listed import scan_listed
from ..roles import Field, find_roles
from ..scan import Findings, Scan
from ..sheets import Sheet, Sheets
from ..storage.walk import extension
from .interface import Contents, Format

_Entry = dict[str, Any]


class AnnotatedImages(ImageFiles):
    def sheet(self, path: str) -> Sheet:
        return _read(path, self.scan.findings.anew())


def _claims(contents: Contents) -> bool:
    return contents.is_file and extension(contents.path) == "json"


def _scan(contents: Contents, findings: Findings) -> Scan:
    path = contents.path
    if not contents.is_file:
        raise DataError(f"layout='coco' takes the path of the JSON file, not the folder {path}")
    sheets = Sheets([_read(path, findings)])
    if "bbox" in sheets.fields and findings.box_format is None:
        findings = replace(findings, box_format="xywh,pixels")
    roles = find_roles(sheets.fields.values(), findings.options, path)
    return scan_listed("coco", os.path.dirname(path), sheets, roles, findings)


def _read(path: str, findings: Findings) -> Sheet:
    """A row for each annotation."""
    findings.watch(path)
    try:
        data = json.loads(findings.tree.read(path), object_hook=_without_outline)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON: {error}") from None
    try:
        return _sheet(path, data, findings)
    except (AttributeError, KeyError, TypeError) as error:
        raise DataError(
            f"{path} is not in COCO's format, which has `images` with an `id` and a `file_name`, "
            f"and `annotations` with an `image_id`: {error!r}"
        ) from None


def _without_outline(entry: _Entry) -> _Entry:
    """Outlines are most of a file, and would take gigabytes as Python's lists."""
    entry.pop("segmentation", None)
    return entry


def _sheet(path: str, data: _Entry, findings: Findings) -> Sheet:
    notes = data["annotations"]
    images = _by_id(data["images"], "images", path)
    names = {name: None for note in notes for name in note}
    if not names.keys() & {"bbox", "caption"}:
        raise DataError(f"{path} has no annotations with a `bbox` or a `caption`")
    columns = {name: [note.get(name) for note in notes] for name in names}

    own_images = _looked_up(images, columns["image_id"], "image", path)
    files = [image["file_name"] for image in own_images]
    fields = [Field("file_name", files.copy, holds_images=True)]
    for side in ("width", "height"):
        columns[f"image_{side}"] = [image.get(side) for image in own_images]
    annotated = set(columns["image_id"])
    bare = (str(image["file_name"]) for number, image in images.items() if number not in annotated)
    findings.account.leave_out(bare, "they have no annotations", unit="image")

    if "category_id" in columns and data.get("categories"):
        categories = _by_id(data["categories"], "categories", path)
        numbers = columns.pop("category_id")
        own = _looked_up(categories, numbers, "category", path)
        class_names = {number: category["name"] for number, category in categories.items()}
        fields.append(
            Field("category", numbers.copy, class_names=class_names, keeps_empty_classes=True)
        )
        if any("supercategory" in category for category in categories.values()):
            columns["supercategory"] = [category.get("supercategory") for category in own]

    taken = {field.name for field in fields}
    fields += [Field(name, values.copy) for name, values in columns.items() if name not in taken]
    return Sheet(path, len(notes), fields, range(len(notes)), "annotation")


def _by_id(entries: list[_Entry], kind: str, path: str) -> dict[Any, _Entry]:
    found: dict[Any, _Entry] = {}
    for entry in entries:
        if found.setdefault(entry["id"], entry) != entry:
            raise DataError(f"{path} has two {kind} with the id {entry['id']!r}")
    return found


def _looked_up(entries: dict[Any, _Entry], ids: list[Any], kind: str, path: str) -> list[_Entry]:
    for place, wanted in enumerate(ids):
        if wanted not in entries:
            raise DataError(
                f"{path}, annotation {place}: there is no {kind} with the id {wanted!r}"
            )
    return [entries[wanted] for wanted in ids]


FORMAT = Format(("coco",), _claims, _scan, AnnotatedImages)
