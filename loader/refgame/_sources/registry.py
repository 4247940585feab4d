"""Lists the formats of files, and finds the one that a path holds."""

from functools import partial
from importlib import import_module

from .._errors import DataError
from .._table.build import ONLY_CLASS
from .conventions import NoImages
from .doubts import doubt_files_beside
from .formats.archived_folders import contents_of
from .formats.interface import Contents, Format
from .leftovers import advice_for
from .regions import RegionSource
from .scan import Findings, Scan
from .source import Scenes, Source

# The modules in `formats` that have a `FORMAT`, in the order in which they are tried.
_MODULES = (
    "manifest",
    "coco",
    "parquet",
    "webdataset",
    "metadata",
    "folders",  # It claims any images, so it comes last.
)
FORMATS: list[Format] = [import_module(f".formats.{name}", __package__).FORMAT for name in _MODULES]
_BY_LAYOUT = {layout: format for format in FORMATS for layout in format.layouts}
LAYOUT_NAMES = ("auto", *_BY_LAYOUT)


def scan(path: str, layout: str, findings: Findings) -> Scan:
    found = _scan(path, layout, findings)
    if found.regions:
        return found
    if findings.box_format:
        raise DataError(
            "box_format needs a list, a Parquet file or a COCO file with boxes, in columns such as "
            f"`x`, `y`, `w` and `h`, or `bbox`, but {path} has none"
        )
    if found.table.classes == (ONLY_CLASS,) and layout == "auto" and findings.class_column is None:
        doubt_files_beside(path, found.findings.account)
    return found


def _scan(path: str, layout: str, findings: Findings) -> Scan:
    contents = contents_of(path, layout, findings)
    if layout != "auto":
        return _BY_LAYOUT[layout].scan(contents, findings)
    refusals = []
    for format in FORMATS:
        if format.claims(contents):
            try:
                return format.scan(contents, findings.branch())
            except NoImages as refusal:
                refusals.append(str(refusal))
    raise DataError(". And ".join(refusals) or _why_unclaimed(contents))


def source_of(scan: Scan, path: str) -> Source:
    files = _BY_LAYOUT[scan.layout].source(scan, path)
    if not scan.regions:
        return files
    table, scenes, boxes, links = scan.regions
    columns = partial(files.linked_columns, links, len(table))
    return RegionSource(Scenes(files, scenes), boxes, table, f"{files.location}#regions", columns)


def _why_unclaimed(contents: Contents) -> str:
    if not contents.is_file:
        return contents.lack_of_images()
    return (
        f"{contents.path} is not a folder, a manifest (.csv, .txt), a .parquet, a .zip or a .tar "
        f"file, nor a local file of arrays outside any archive{advice_for(contents.names)}. "
        "If it lists images, pass layout='manifest'"
    )
