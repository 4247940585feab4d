"""From what the user calls a data set to a tree, and a path in it."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ..._errors import OptionError
from ..._text import PathLike
from .archive_tree import ArchiveTree
from .bucket import BucketTree
from .tree import LocalTree, Tree

_URL = re.compile(
    r"(?P<scheme>[a-z][\w+:.-]+)://(?P<rest>(?P<host>[^/]*).*)", re.IGNORECASE | re.DOTALL
)


def is_url(root: object) -> bool:
    return isinstance(root, str) and bool(_URL.fullmatch(root))


def locate(root: PathLike, storage_options: Mapping[str, Any] | None) -> tuple[Tree, str]:
    # A URL or the options may hold a secret until they have passed, so no message repeats them.
    if not isinstance(storage_options, Mapping | None):
        raise OptionError(f"storage_options must be a dict; got a {type(storage_options).__name__}")
    url = _URL.fullmatch(os.fspath(root))
    if not url or url["scheme"] == "file":
        if storage_options:
            raise OptionError("storage_options is for URLs, such as s3://bucket/folder, as a str")
        path = url["rest"] if url else os.path.expanduser(root)
        return ArchiveTree(LocalTree()), os.path.abspath(path).replace(os.path.sep, "/")
    scheme = url["scheme"].lower()
    rest = url["rest"].rstrip("/")
    if scheme in ("http", "https") or "::" in url[0]:
        raise OptionError(
            "web addresses and chained URLs cannot be opened: download the data, "
            "or give an s3://, gs:// or hf:// URL"
        )
    if re.search(r"^[^/]*:.*@", rest) or "?" in url["host"]:
        raise OptionError("a URL must not hold credentials: pass them in storage_options")
    if not url["host"]:
        raise OptionError(f"the URL names no bucket, as in {scheme}://bucket/folder")
    path = f"{scheme}://{rest}"
    return ArchiveTree(BucketTree(path, storage_options or {})), path
