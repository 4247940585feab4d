"""Lists the formats of files, and finds the one that a path holds."""

from importlib import import_module

from .._errors import DataError
from .conventions import NoImages
from .files import FileSource
from .formats.archived_folders import contents_of
from .formats.interface import Contents, Format
from .scan import Findings, Scan

# The modules in `formats` that have a `FORMAT`, in the order in which they are tried.
_MODULES = (
    "manifest",
    "parquet",
    "webdataset",
    "metadata",
    "folders",  # It claims any images, so it comes last.
)
FORMATS: list[Format] = [import_module(f".formats.{name}", __package__).FORMAT for name in _MODULES]
_BY_LAYOUT = {layout: format for format in FORMATS for layout in format.layouts}
LAYOUT_NAMES = ("auto", *_BY_LAYOUT)


def scan(path: str, layout: str, findings: Findings) -> Scan:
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


def source_of(scan: Scan, path: str) -> FileSource:
    return _BY_LAYOUT[scan.layout].source(scan, path)


def _why_unclaimed(contents: Contents) -> str:
    if not contents.is_file:
        return contents.lack_of_images()
    return (
        f"{contents.path} is not a folder, a manifest (.csv, .txt), a .parquet, a .zip or a .tar "
        "file: if it lists images, pass layout='manifest'. Files of arrays (.npy, .npz, .h5, .pt, "
        ".safetensors) must be local, and outside any archive"
    )
