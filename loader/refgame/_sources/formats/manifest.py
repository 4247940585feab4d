"""A file that lists a data set's images, and is opened by its own path."""

import os
import posixpath
from functools import partial

from ..._errors import DataError, some
from ..._table.build import ONLY_CLASS
from ..doubts import folder_doubts
from ..files import ImageFiles
from ..listed import scan_listed
from ..roles import Field, Roles, find_roles, with_class
from ..scan import Findings, Scan
from ..sheets import Sheet, Sheets
from ..storage.walk import extension
from . import parquet
from .delimited import read_delimited, read_json_lines
from .interface import Contents, Format

_EXTENSIONS = ("csv", "tsv", "txt", "lst", "list", "jsonl")


def read_list(path: str, findings: Findings) -> Sheet:
    findings.watch(path)
    readers = {"parquet": parquet.read_sheet, "jsonl": read_json_lines}
    return readers.get(extension(path), read_delimited)(path, findings)


def _claims(contents: Contents) -> bool:
    is_list = contents.is_file and extension(contents.path) in _EXTENSIONS
    return is_list and contents.names != ["metadata.jsonl"]


def _scan(contents: Contents, findings: Findings) -> Scan:
    if not contents.is_file:
        lists = [name for name in contents.names if extension(name) in _EXTENSIONS]
        raise DataError(
            f"layout='manifest' takes the path of the CSV file, not the folder {contents.path}, "
            f"which holds {some(lists) or 'none'}"
        )
    return scan_manifest(contents.path, findings)


def scan_manifest(path: str, findings: Findings) -> Scan:
    sheets = Sheets([read_list(path, findings)])
    roles = find_roles(sheets.fields.values(), findings.options, path)
    if "#1" in sheets.fields:
        roles = _roles_by_place(sheets, roles, findings)
    scan = scan_listed("manifest", os.path.dirname(path), sheets, roles, findings)
    has_only_paths = list(sheets.fields) == ["#1"]
    if has_only_paths and any(folder_doubts(scan.root, scan.table, "folders")):
        findings.account.doubt(
            f"{path} has no labels, so the folders {some(scan.table.classes)} count as classes: "
            "add labels, or pass class_column=False"
        )
    return scan


def _roles_by_place(sheets: Sheets, roles: Roles, findings: Findings) -> Roles:
    """Without a header, the first field beside the path is the class, or else the path's folder."""
    if not roles.images:
        roles = find_roles(
            sheets.fields.values(), roles.options._replace(image_column="#1"), roles.where
        )
    if findings.class_column is not None:
        return roles
    others = list(roles.columns)
    if not others:
        paths = sheets.fields[next(iter(roles.images))].read()
        folders = [posixpath.dirname(path.replace("\\", "/")) or ONLY_CLASS for path in paths]
        return with_class(roles, Field("folder", folders.copy))
    if len(others) > 1:
        findings.account.doubt(
            f"{roles.where} has no header, and its column {others[0]} is taken for the class: "
            f"pass class_column={others[0]!r}, or one of {some(others[1:])}"
        )
    return with_class(roles, roles.columns[others[0]])


FORMAT = Format(("manifest",), _claims, _scan, partial(ImageFiles, read_sheet=read_list))
