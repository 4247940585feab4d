"""The `metadata.csv`, `.jsonl` or `.parquet` files that Hugging Face keeps beside images."""

import posixpath
from dataclasses import replace

import numpy as np

from ..._errors import DataError, some
from ..conventions import holds_splits, is_metadata, split_in
from ..listed import Finder, scan_listed
from ..roles import Options, find_roles, refuse_unused_labels
from ..scan import Findings, Scan
from ..sheets import Sheets
from ..storage.walk import list_files
from . import manifest
from .interface import Contents, Format


def _claims(contents: Contents) -> bool:
    """Only a file by its own path. In a folder, the format of folders weighs it against paths."""
    return contents.is_file and is_metadata(contents.path)


def _scan(contents: Contents, findings: Findings) -> Scan:
    root = contents.root
    if _claims(contents):
        contents = Contents(root, "metadata", root, list_files(root, findings))
    if not contents.images:
        raise DataError(contents.lack_of_images())
    scan = scan_items(contents, read_all(contents, findings), findings)
    contents.account_for_others(findings)
    return scan


def read_all(contents: Contents, findings: Findings) -> Sheets:
    files = []
    for name in filter(is_metadata, contents.others):
        sheet = manifest.read_list(posixpath.join(contents.root, name), findings)
        files.append(sheet._replace(split=split_in(posixpath.dirname(name))))
    if not files:
        raise DataError(f"{contents.root} holds no metadata.csv, .jsonl or .parquet")
    return Sheets(files)


def scan_items(contents: Contents, sheets: Sheets, findings: Findings) -> Scan:
    """The images that the files list, with the roles that they give."""
    roles = find_roles(sheets.fields.values(), findings.options, f"the metadata in {contents.root}")
    keys = contents.images
    has_splits = holds_splits(keys)
    folder_splits = {folder: split_in(folder) for folder in set(map(posixpath.dirname, keys))}
    if not all(folder_splits.values()):
        folder_splits = {}  # A split's name among other names may be a class.

    def split_of(key: str) -> str:
        if has_splits and "/" in key:
            return key.partition("/")[0]
        return folder_splits.get(key.rpartition("/")[0], "")

    scan = scan_listed("metadata", contents.root, sheets, roles, findings, split_of)
    if scan.root != contents.root:
        raise DataError(
            f"{roles.where} lists files outside that folder: if that is meant, open the file "
            "itself with layout='manifest'"
        )
    listed = set(scan.table.keys)
    advice = "To take classes from the folders instead, pass layout='folders' or 'flat'"
    unlisted = (key for key in keys if key not in listed)
    findings.account.leave_out(unlisted, "no metadata file lists them", advice, "image")
    return scan


def with_columns(scan: Scan, sheets: Sheets, is_detected: bool) -> Scan:
    """For items that their paths have placed: the files then give only columns."""
    options = Options(class_column=None if is_detected else False)
    roles = find_roles(sheets.fields.values(), options, f"the metadata in {scan.root}")
    if len(scan.table.classes) == 1:
        refuse_unused_labels(roles)
    finder = Finder(scan.findings)
    mentions = finder.mentions(sheets, roles)
    record_of = {posixpath.join(scan.root, key): n for n, key in enumerate(scan.table.keys)}
    links = [(record_of[file], row) for file, row, _ in mentions if file in record_of]
    absent = [posixpath.relpath(file, scan.root) for file in sorted(finder.missing)]
    if not links:
        raise DataError(
            f"{roles.where} lists {some(absent, 3)}, but the images are {some(scan.table.keys, 3)}"
        )
    why = "the metadata lists them, but they are not there"
    scan.findings.account.leave_out(absent, why, unit="image")
    columns = tuple(name for name in sheets.fields if name not in roles.images)
    return replace(scan, sheets=sheets.paths, columns=columns, links=np.array(links))


FORMAT = Format(("metadata",), _claims, _scan, manifest.FORMAT.source)
