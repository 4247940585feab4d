"""Makes an item of each box that a table lists."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._arrays import Flags, Ints
from .._errors import DataError, some
from .._images.boxes import Boxes
from .box_fields import read_boxes
from .roles import BoxFields, Roles, box_fields, named
from .scan import Findings, Regions, Scan
from .sheets import Items, Sheets

_ROLES_OF_A_SCENE = ("view", "split")


def scan_with_boxes(
    scan_images: Callable[[Roles], Scan],
    sheets: Sheets,
    roles: Roles,
    findings: Findings,
    *,
    has_repeats: bool,
) -> Scan:
    """The scan of a table's images, with their regions if its rows are boxes.

    They are if it has the fields for them and lists an image again, or if the user has said so.
    """
    found = None if findings.box_format is False else box_fields(roles.columns)
    if not found:
        return scan_images(roles)
    if not (has_repeats or findings.box_format):
        findings.account.doubt(
            f"{roles.where} has one row for each image, so its items are whole images, and not the "
            f"boxes in {some([field.name for field in found.fields])}: pass box_format="
            f"{found.order or 'xywh'!r} for those, or box_format=False"
        )
        return scan_images(roles)
    shared = {role: roles.fields[role] for role in _ROLES_OF_A_SCENE if role in roles.fields}
    without_classes = roles.options._replace(class_column=False)
    scenes = scan_images(replace(roles, fields=shared, options=without_classes))
    return replace(scenes, regions=_regions(scenes, sheets, roles, found))


def _regions(scenes: Scan, sheets: Sheets, roles: Roles, found: BoxFields) -> Regions:
    """In the order of their scenes. Rows that repeat a box and its class describe one region."""
    boxes = read_boxes(found, scenes.findings.box_format or "", sheets.place)
    links = scenes.links[np.argsort(scenes.links[:, 0], kind="stable")]
    records, rows = links[_usable(boxes, sheets, roles, scenes.findings)[links[:, 1]]].T

    facts = np.column_stack([records, _class_numbers(roles, len(boxes.values))[rows]])
    facts = np.column_stack([facts, boxes.values[rows]])
    as_bytes = facts.view(f"V{facts[0].nbytes}").ravel()
    _, firsts, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    own, regions = np.unique(firsts[places], return_inverse=True)

    table = scenes.table
    own_boxes = boxes.take(rows[own])
    keys, _ = own_boxes.keys(table.keys, records[own])
    splits = np.full(len(boxes.values), "", object)
    splits[rows] = np.array(table.split_names, object)[table.splits[records]]
    items = Items(keys, rows[own], table.views[records[own]].astype(np.int64), splits.tolist())
    scan = sheets.scan(scenes.layout, scenes.root, items, roles, scenes.findings)
    return Regions(scan.table, records[own], own_boxes, np.column_stack([regions, rows]))


def _usable(boxes: Boxes, sheets: Sheets, roles: Roles, findings: Findings) -> Flags:
    """Accounts for the other rows."""
    has_gap = np.isnan(boxes.values.sum(axis=1))
    is_empty: Flags = has_gap | (boxes.values[:, 2:].min(axis=1) <= 0)
    is_crowd: Flags = np.zeros(len(is_empty), bool)
    for name in named("crowd", roles.columns):
        marks = roles.columns[name].read()
        is_crowd |= [str(mark).lower() in ("1", "1.0", "true") for mark in marks]
    is_usable: Flags = ~(is_empty | is_crowd)

    is_backwards = (boxes.values[:, 2:] < 0).any(axis=1)
    if is_backwards.sum() > is_usable.sum():
        raise DataError(
            f"{sheets.place(int(is_backwards.argmax()))}: this box ends before it starts, as most "
            "do: pass another box_format"
        )
    if not is_usable.any():
        raise DataError(f"{roles.where} has only empty boxes, or boxes of crowds")
    reasons = {"their boxes are empty": is_empty, "their boxes hold crowds": is_crowd & ~is_empty}
    for why, is_marked in reasons.items():
        rows = np.flatnonzero(is_marked).tolist()
        places = (sheets.place(row).rpartition("/")[2] for row in rows)
        findings.account.leave_out(places, why, unit="row")
    return is_usable


def _class_numbers(roles: Roles, count: int) -> Ints:
    if "class" not in roles.fields:
        return np.zeros(count, np.int64)
    number_of: dict[str, int] = {}
    names = map(str, roles.fields["class"].read())
    return np.array([number_of.setdefault(name, len(number_of)) for name in names])
