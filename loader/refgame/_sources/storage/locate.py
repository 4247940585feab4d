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

_URL = re.compile(r"([a-z][\w+:.-]+)://(([^/]*).*)", re.IGNORECASE | re.DOTALL)


def is_url(root: object) -> bool:
    return isinstance(root, str) and bool(_URL.fullmatch(root))


def locate(root: PathLike, storage_options: Mapping[str, Any] | None) -> tuple[Tree, str]:
    # A URL or the options may hold a secret until they have passed, so no message repeats them.
    if not isinstance(storage_options, Mapping | None):
        raise OptionError(f"storage_options must be a dict; got a {type(storage_options).__name__}")
    if not (url := _URL.fullmatch(os.fspath(root))) or url[1] == "file":
        if storage_options:
            raise OptionError("storage_options is for URLs, such as s3://bucket/folder, as a str")
        path = url[2] if url else os.path.expanduser(root)
        return ArchiveTree(LocalTree()), os.path.abspath(path)
    scheme, rest, host = url[1].lower(), url[2].rstrip("/"), url[3]
    if scheme in ("http", "https") or "::" in url[0]:
        raise OptionError(
            "web addresses and chained URLs cannot be opened: download the data, "
            "or give an s3://, gs:// or hf:// URL"
        )
    if re.search(r"^[^/]*:.*@", rest) or "?" in host:
        raise OptionError("a URL must not hold credentials: pass them in storage_options")
    if not host:
        raise OptionError(f"the URL names no bucket, as in {scheme}://bucket/folder")
    return ArchiveTree(BucketTree(path := f"{scheme}://{rest}", storage_options or {})), path
